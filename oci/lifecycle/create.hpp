#pragma once

#include "oci/lifecycle/prepare.hpp"

namespace stockade::oci {

struct Created {
    Container container;  // Still locked.
    Fd terminal;          // For a foreground container that has one.
};

// Makes a container whose process waits for start. A failure leaves nothing behind.
Created create(const Settings& settings, const CreateRequest& request);

}  // namespace stockade::oci
