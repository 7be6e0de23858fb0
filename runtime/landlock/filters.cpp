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

namespace ll = sys::landlock;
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

constexpr ll::Access tcp = ll::bind_tcp | ll::connect_tcp;
constexpr ll::Access udp = ll::bind_udp | ll::connect_send_udp;

struct Guard {
    ll::Access protects;  // It applies only if one of these rights is restricted.
    char syscall[20];     // Not a pointer, which every start of the program would have to relocate.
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
    {tcp, "socket", refuse(EAFNOSUPPORT), 1, {is(0, AF_SMC)}},
    {tcp, "socket", SECCOMP_RET_ALLOW, 1, {is(2, IPPROTO_IP)}},
    {tcp, "socket", SECCOMP_RET_ALLOW, 1, {is(2, IPPROTO_TCP)}},
    {tcp, "socket", refuse(EPROTONOSUPPORT), 2, {is(0, AF_INET), stream}},
    {tcp, "socket", refuse(EPROTONOSUPPORT), 2, {is(0, AF_INET6), stream}},
    {udp, "socket", refuse(EPROTONOSUPPORT), 1, {is(2, IPPROTO_UDPLITE)}},
    // TCP Fast Open connects in a send call.
    {ll::connect_tcp, "sendto", refuse(EOPNOTSUPP), 1, {is(3, MSG_FASTOPEN, MSG_FASTOPEN)}},
    {ll::connect_tcp, "sendmmsg", refuse(EOPNOTSUPP), 1, {is(3, MSG_FASTOPEN, MSG_FASTOPEN)}},
    {ll::connect_tcp, "sendmsg", refuse(EOPNOTSUPP), 1, {is(2, MSG_FASTOPEN, MSG_FASTOPEN)}},
    // io_uring can do all of the above without the system calls.
    {tcp | udp, "io_uring_setup", refuse(ENOSYS)},
    {tcp | udp, "io_uring_enter", refuse(ENOSYS)},
    {tcp | udp, "io_uring_register", refuse(ENOSYS)},
    // The arguments of these are in memory, which a filter cannot read.
    {tcp | udp, "socketcall", refuse(ENOSYS), 1, {is(0, SYS_SOCKET)}},
    {ll::connect_tcp, "socketcall", refuse(ENOSYS), 1, {is(0, SYS_SENDTO)}},
    {ll::connect_tcp, "socketcall", refuse(ENOSYS), 1, {is(0, SYS_SENDMSG)}},
    {ll::connect_tcp, "socketcall", refuse(ENOSYS), 1, {is(0, SYS_SENDMMSG)}},
};

seccomp::Table guard_table(const seccomp::Abi& abi, ll::Access restricted) {
    seccomp::Table table{.abi = abi, .otherwise = SECCOMP_RET_ALLOW};
    for (const Guard& guard : guards) {
        if ((guard.protects & restricted) == 0) continue;
        if (const auto number = abi.number_of(guard.syscall)) {
            table.cases.push_back({*number, {guard.conditions, guard.count}, guard.verdict});
        }
    }
    return table;
}

}  // namespace

seccomp::Filter port_guard(ll::Access restricted) {
    return {std::string(port_guard_name),
            seccomp::generate({guard_table(seccomp::Abi::native(), restricted),
                               guard_table(abi_of_32_bits(), restricted)},
                              refuse(ENOSYS)),
            SECCOMP_FILTER_FLAG_SPEC_ALLOW};
}

seccomp::Abi abi_of_32_bits() {
    return seccomp::Abi::of(arch_of_32_bits);
}

}  // namespace stockade::landlock
