#pragma once

#include <string_view>

#include "oci/state/container.hpp"

namespace stockade::oci {

// A number, or a name in any letter case, with or without "SIG".
int parse_signal(std::string_view word);

// Signals the container's first process, or with `all` every process in its cgroup.
void kill(const Container& container, int signal, bool all);

}  // namespace stockade::oci
