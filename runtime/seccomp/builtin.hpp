// The jail's built-in allow-lists. Their BPF is generated directly, since libseccomp takes
// milliseconds and a jail has no cache.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/seccomp/filter.hpp"
#include "runtime/seccomp/profile.hpp"

namespace stockade::seccomp {

enum class Builtin { ordinary, vmm, vcpu };

// A random secret that lets the runtime's own execve through a filter that denies execve. It is
// passed as the unused fourth and fifth arguments.
using LaunchCookie = std::array<std::uint64_t, 2>;
LaunchCookie random_cookie();

struct BuiltinOptions {
    std::vector<std::string> extra_syscalls;  // Allowed with any arguments.
    std::optional<LaunchCookie> launch_cookie;
    bool only_unix_sockets = false;  // In place of an empty network namespace.
    bool notify = false;             // Each denied call goes to a listener, which must refuse it.
};

// Whatever is not on the list fails with EPERM, or with ENOSYS if it is newer than the lists.
// Throws if an extra name is unknown.
Filter builtin_filter(Builtin which, const BuiltinOptions& options = {});

// A filter in which the first rule that matches a call decides. It covers the native ABI and
// `profile.architectures`, and a call of any other gets the default action.
std::vector<sock_filter> assemble(const Profile& profile);

}  // namespace stockade::seccomp
