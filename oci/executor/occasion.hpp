#pragma once

#include "hooks/run.hpp"
#include "oci/state/container.hpp"

namespace stockade::oci {

// What the hooks of `stage` are told. `pid` is the container's process as they see it.
hooks::Occasion occasion_for(const Container& container, std::string_view stage, Status status,
                             pid_t pid);

}  // namespace stockade::oci
