#pragma once

#include "oci/lifecycle/prepare.hpp"

namespace stockade::jail {
class Foreground;
}

namespace stockade::oci {

struct Created {
    Container container;  // Still locked.
    Fd terminal;          // For a foreground container that has one.
    bool has_start_hooks = false;
};

// Makes a container whose process waits for start. A failure leaves nothing behind.
// `foreground` is what will wait for it, if the caller does not detach.
Created create(const Settings& settings, const CreateRequest& request,
               jail::Foreground* foreground = nullptr);

}  // namespace stockade::oci
