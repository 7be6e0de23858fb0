#pragma once

#include <string>

#include "runtime/landlock/policy.hpp"
#include "runtime/landlock/ruleset.hpp"

namespace stockade::landlock {

// Compiles a policy for a kernel's ABI. A right that the kernel lacks is dropped in best-effort
// mode. Otherwise it is an error that says what to write instead.
Ruleset compile(const Policy& policy, int kernel_abi);

// As in "truncate, connect_tcp (needs Linux 6.7; this kernel has Landlock ABI 2)".
std::string describe_lack(const sys::landlock::Rights& rights, int kernel_abi);

// The devices that a policy allows without naming them.
inline constexpr const char* default_devices[] = {"/dev/null",   "/dev/zero", "/dev/full",
                                                  "/dev/random", "/dev/tty",  "/dev/urandom",
                                                  "/dev/ptmx",   "/dev/pts"};

}  // namespace stockade::landlock
