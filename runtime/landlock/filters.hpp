// The seccomp filter that goes with a port rule.
#pragma once

#include <string_view>

#include "runtime/seccomp/filter.hpp"
#include "runtime/seccomp/syscalls.hpp"
#include "runtime/sys/landlock.hpp"

namespace stockade::landlock {

inline constexpr std::string_view port_guard_name = "landlock-ports";

// Refuses the system calls that would get around Landlock's check of the port rights `restricted`.
seccomp::Filter port_guard(sys::landlock::Access restricted);

// The system call convention of this CPU's 32-bit programs.
seccomp::Abi abi_of_32_bits();

}  // namespace stockade::landlock
