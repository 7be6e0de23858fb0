// The operations on a container's running processes, other than exec and kill.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "oci/state/container.hpp"

namespace stockade::oci {

// These take a locked container.
void pause(const Container& container);
void resume(const Container& container);
// Changes only the limits and the Intel RDT shares that are set.
void update(const Container& container, cgroup::Resources resources,
            const cgroup::IntelRdt& shares);

// The host's PIDs, sorted.
std::vector<pid_t> list_processes(const Container& container);

// A table of the processes, if the host's ps would not show them.
std::optional<std::string> describe_processes(const Container& container);

}  // namespace stockade::oci
