// The two seccomp filters that go with Landlock.
#pragma once

#include <span>
#include <string_view>

#include "runtime/seccomp/filter.hpp"

namespace stockade::landlock {

inline constexpr std::string_view port_guard_name = "landlock-ports";
inline constexpr std::string_view learning_filter_name = "landlock-learn";

// Refuses the system calls that reach a TCP or UDP port without Landlock's check.
seccomp::Filter port_guard();

// Sends a notification for each of `syscalls`, of the native architecture, and allows the rest.
seccomp::Filter notify_filter(std::span<const int> syscalls, int kernel_abi);

}  // namespace stockade::landlock
