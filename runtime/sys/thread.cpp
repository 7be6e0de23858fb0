#include "runtime/sys/thread.hpp"

#include <linux/keyctl.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "runtime/sys/error.hpp"

namespace stockade::sys {

void set_scheduling_policy(const SchedulingPolicy& policy) {
    // The kernel's sched_attr, whose header clashes with libc's.
    struct {
        std::uint32_t size, policy;
        std::uint64_t flags;
        std::int32_t nice;
        std::uint32_t priority;
        std::uint64_t runtime, deadline, period;
        std::uint32_t utilisation_min, utilisation_max;
    } attributes{sizeof attributes, policy.policy,   policy.flags,  policy.nice, policy.priority,
                 policy.runtime,    policy.deadline, policy.period, 0,           1024};
    check(::syscall(SYS_sched_setattr, 0, &attributes, 0), "set the scheduling policy");
}

void set_io_priority(int class_and_level) {
    constexpr int one_process = 1;
    check(::syscall(SYS_ioprio_set, one_process, 0, class_and_level), "set the I/O priority");
}

void set_memory_policy(int mode, std::span<const std::uint64_t> nodes) {
    // The kernel reads one bit less than it is told.
    const size_t bits = nodes.empty() ? 0 : nodes.size_bytes() * 8 + 1;
    check(::syscall(SYS_set_mempolicy, mode, nodes.data(), bits), "set the memory policy");
}

void set_cpu_affinity(std::span<const std::uint64_t> cpus) {
    check(::syscall(SYS_sched_setaffinity, 0, cpus.size_bytes(), cpus.data()),
          "set the CPU affinity");
}

bool join_session_keyring(const std::string& name) {
    const long keyring = ::syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, name.c_str());
    if (keyring < 0 && errno == ENOSYS) return false;
    check(keyring, "join a session keyring (--no-new-keyring does without)");
    // The kernel's default permissions, plus search for the owner so that exec can find it.
    constexpr unsigned permissions = 0x3f130000 | 0x00080000;
    check(::syscall(SYS_keyctl, KEYCTL_SETPERM, keyring, permissions), "share the keyring");
    return true;
}

Fd load_seccomp_filter(std::span<const sock_filter> program, unsigned flags) {
    if (program.size() > BPF_MAXINSNS) throw SysError(E2BIG, "load the filter");
    const sock_fprog header{static_cast<unsigned short>(program.size()),
                            const_cast<sock_filter*>(program.data())};
    const long result =
        check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &header), "load the filter");
    if ((flags & SECCOMP_FILTER_FLAG_NEW_LISTENER) != 0) return Fd(static_cast<int>(result));
    if (result > 0) throw Error("load the filter: thread {} has a filter of its own", result);
    return {};
}

int execute(const char* path, char* const* args, char* const* env,
            const std::array<std::uint64_t, 2>& cookie) {
    ::syscall(SYS_execve, path, args, env, cookie[0], cookie[1]);
    return errno;
}

}  // namespace stockade::sys
