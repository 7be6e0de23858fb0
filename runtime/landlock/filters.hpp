// The two seccomp filters that go with Landlock.
#pragma once

#include <span>
#include <string_view>

#include "runtime/seccomp/filter.hpp"

namespace stockade::landlock {

inline constexpr std::string_view port_guard_name = "landlock-ports";
inline constexpr std::string_view learning_filter_name = "landlock-learn";

// Refuses the ways to a TCP or UDP port that Landlock's port rules do not see.
seccomp::Filter port_guard();

// Hands `syscalls`, of the native architecture, to a listener, and allows the rest.
seccomp::Filter notify_filter(std::span<const int> syscalls, int kernel_abi);

}  // namespace stockade::landlock
