#pragma once

#include <stockade/jail.hpp>

#include "runtime/seccomp/builtin.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::library {

// Reads to the end. Empty if the descriptor is closed or cannot hold a config, as /dev/null cannot.
std::optional<JailConfig> read_config(FdRef file);

// Whether the config or the environment switches the jail off.
bool is_switched_off(const JailConfig& config);

seccomp::Builtin builtin_of(Profile profile);

}  // namespace stockade::library
