// The two seccomp filters that go with Landlock. They are a few dozen fixed instructions, which
// libseccomp would spend a millisecond on, and it cannot filter socketcall(2) by argument.
#pragma once

#include <span>

#include "runtime/seccomp/filter.hpp"

namespace stockade::landlock {

// Refuses the ways to a TCP or UDP port that Landlock's port rules do not see.
seccomp::Filter port_guard();

// Hands `syscalls`, of the native architecture, to a listener, and allows the rest.
seccomp::Filter notify_filter(std::span<const int> syscalls, int kernel_abi);

}  // namespace stockade::landlock
