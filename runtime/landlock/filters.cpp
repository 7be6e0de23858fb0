#include "runtime/landlock/filters.hpp"

#include <linux/audit.h>
#include <linux/net.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <cerrno>

#include "runtime/seccomp/bpf.hpp"

namespace stockade::landlock {
namespace {

using seccomp::Condition;
using seccomp::Operator;

#if defined(__x86_64__)
constexpr std::uint32_t arch_of_32_bits = AUDIT_ARCH_I386;
#elif defined(__aarch64__)
constexpr std::uint32_t arch_of_32_bits = AUDIT_ARCH_ARM;
#else
#error "name this CPU's 32-bit system call convention"
#endif

constexpr std::uint32_t refuse(int cause) {
    return SECCOMP_RET_ERRNO | cause;
}

// The kernel reads only the low half of an int, so the high half must not change the verdict.
constexpr Condition is(unsigned argument, std::uint32_t value, std::uint32_t mask = UINT32_MAX) {
    return {argument, Operator::masked_equal, mask, value};
}

struct Guard {
    const char* syscall;
    std::uint32_t verdict;
    size_t count = 0;
    Condition conditions[2]{};
};

constexpr std::uint32_t socket_type_bits = 0xf;
constexpr Condition stream = is(1, SOCK_STREAM, socket_type_bits);

// The first match decides. Each errno is what a kernel without the feature returns, so programs
// know how to fall back.
constexpr Guard guards[] = {
    // SMC and MPTCP turn into plain TCP on the wire, and UDP-Lite is not UDP to Landlock.
    {"socket", refuse(EAFNOSUPPORT), 1, {is(0, AF_SMC)}},
    {"socket", SECCOMP_RET_ALLOW, 1, {is(2, IPPROTO_IP)}},
    {"socket", SECCOMP_RET_ALLOW, 1, {is(2, IPPROTO_TCP)}},
    {"socket", refuse(EPROTONOSUPPORT), 2, {is(0, AF_INET), stream}},
    {"socket", refuse(EPROTONOSUPPORT), 2, {is(0, AF_INET6), stream}},
    {"socket", refuse(EPROTONOSUPPORT), 1, {is(2, IPPROTO_UDPLITE)}},
    // TCP Fast Open connects in a send call.
    {"sendto", refuse(EOPNOTSUPP), 1, {is(3, MSG_FASTOPEN, MSG_FASTOPEN)}},
    {"sendmmsg", refuse(EOPNOTSUPP), 1, {is(3, MSG_FASTOPEN, MSG_FASTOPEN)}},
    {"sendmsg", refuse(EOPNOTSUPP), 1, {is(2, MSG_FASTOPEN, MSG_FASTOPEN)}},
    // io_uring can do all of the above without the system calls.
    {"io_uring_setup", refuse(ENOSYS)},
    {"io_uring_enter", refuse(ENOSYS)},
    {"io_uring_register", refuse(ENOSYS)},
    // The arguments of these are in memory, which a filter cannot read.
    {"socketcall", refuse(ENOSYS), 1, {is(0, SYS_SOCKET)}},
    {"socketcall", refuse(ENOSYS), 1, {is(0, SYS_SENDTO)}},
    {"socketcall", refuse(ENOSYS), 1, {is(0, SYS_SENDMSG)}},
    {"socketcall", refuse(ENOSYS), 1, {is(0, SYS_SENDMMSG)}},
};

seccomp::Table guard_table(const seccomp::Abi& abi) {
    seccomp::Table table{.abi = abi, .otherwise = SECCOMP_RET_ALLOW};
    for (const Guard& guard : guards) {
        if (const auto number = abi.number_of(guard.syscall)) {
            table.cases.push_back({*number, {guard.conditions, guard.count}, guard.verdict});
        }
    }
    return table;
}

}  // namespace

seccomp::Filter port_guard() {
    return {std::string(port_guard_name),
            seccomp::generate({guard_table(seccomp::Abi::native()),
                               guard_table(seccomp::Abi::of(arch_of_32_bits))},
                              refuse(ENOSYS)),
            SECCOMP_FILTER_FLAG_SPEC_ALLOW};
}

seccomp::Filter notify_filter(std::span<const int> syscalls, int kernel_abi) {
    // The process may have to send the listener to the runtime, and until then nobody can answer a
    // notification. So that sendmsg is not watched.
    static constexpr Condition as_the_runtime_sends[] = {is(2, MSG_NOSIGNAL)};
    static constexpr Condition without_address[] = {is(5, 0)};
    seccomp::Table table{.abi = seccomp::Abi::native(),
                         .cases = {{SYS_sendmsg, as_the_runtime_sends, SECCOMP_RET_ALLOW},
                                   {SYS_sendto, without_address, SECCOMP_RET_ALLOW}},
                         .otherwise = SECCOMP_RET_ALLOW};
    for (const std::uint32_t number : syscalls) {
        table.cases.push_back({number, {}, SECCOMP_RET_USER_NOTIF});
    }
    unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // Keeps most signals from interrupting a watched call. It came with ABI 2, in Linux 5.19.
    if (kernel_abi >= 2) flags |= SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    return {std::string(learning_filter_name),
            seccomp::generate({std::move(table)}, SECCOMP_RET_ALLOW), flags};
}

}  // namespace stockade::landlock
