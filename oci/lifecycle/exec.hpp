#pragma once

#include <string>
#include <vector>

#include "bundle/spec/spec.hpp"
#include "oci/lifecycle/handover.hpp"
#include "oci/settings.hpp"

namespace stockade::oci {

struct ExecRequest {
    bundle::Process process;
    std::string source;                // Names the process in errors.
    std::vector<std::string> cgroups;  // As --cgroup gives them.
    bool ignore_paused = false;
    Handover handover;
};

// Runs a further process in a container whose config is `spec`. In the foreground it returns
// the program's exit status.
int exec(const Settings& settings, const Container& container, const bundle::Spec& spec,
         const ExecRequest& request);

}  // namespace stockade::oci
