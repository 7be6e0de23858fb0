#pragma once

#include "oci/lifecycle/prepare.hpp"

namespace stockade::oci {

struct RunRequest {
    CreateRequest create;
    bool keep = false;  // Do not delete the container when its program ends.
    bool subreaper = true;
};

// Creates and starts a container. In the foreground it returns the program's exit status.
int run(const Settings& settings, const RunRequest& request);

}  // namespace stockade::oci
