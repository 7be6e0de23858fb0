#pragma once

#include <stockade/jail.hpp>

#include "runtime/seccomp/builtin.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::library {

// Reads to the end. Empty if the descriptor is closed or is not a file, pipe or socket.
std::optional<JailConfig> read_config(FdRef file);

// Whether the config or the environment switches the jail off.
bool is_switched_off(const JailConfig& config);

seccomp::Builtin builtin_of(Profile profile);

}  // namespace stockade::library
