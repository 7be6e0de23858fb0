#include "runtime/landlock/filters.hpp"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>

namespace stockade::landlock {
namespace {

// The places in a filter that can be jumped to.
enum class Label {
    next,
    compat,
    socket,
    ip_socket,
    socketcall,
    third_is_flags,
    fourth_is_flags,
    flags,
    allow,
    notify,
    no_syscall,
    no_family,
    no_protocol,
    no_operation,
    count,
};

struct Case {
    std::uint32_t value;
    Label target;
};

#if defined(__x86_64__)
constexpr std::uint32_t native_arch = AUDIT_ARCH_X86_64;
constexpr std::uint32_t compat_arch = AUDIT_ARCH_I386;
constexpr Case compat_calls[] = {{359, Label::socket},
                                 {102, Label::socketcall},
                                 {369, Label::fourth_is_flags},
                                 {345, Label::fourth_is_flags},
                                 {370, Label::third_is_flags}};
#elif defined(__aarch64__)
constexpr std::uint32_t native_arch = AUDIT_ARCH_AARCH64;
constexpr std::uint32_t compat_arch = AUDIT_ARCH_ARM;
constexpr Case compat_calls[] = {{281, Label::socket},
                                 {290, Label::fourth_is_flags},
                                 {374, Label::fourth_is_flags},
                                 {296, Label::third_is_flags}};
#else
#error "the system call numbers of this architecture are not listed"
#endif

constexpr Case native_calls[] = {{SYS_socket, Label::socket},
                                 {SYS_sendto, Label::fourth_is_flags},
                                 {SYS_sendmmsg, Label::fourth_is_flags},
                                 {SYS_sendmsg, Label::third_is_flags}};
// These have the same numbers everywhere. A ring opens sockets without a system call.
constexpr Case io_uring_calls[] = {{SYS_io_uring_setup, Label::no_syscall},
                                   {SYS_io_uring_enter, Label::no_syscall},
                                   {SYS_io_uring_register, Label::no_syscall}};
constexpr std::uint32_t x32_bit = 0x40000000;

// Classic BPF with labels. Jumps go forward only.
class Assembler {
public:
    void load_arch() { statement(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)); }
    void load_number() { statement(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)); }
    // The low half, which is all that the kernel reads of an int.
    void load_argument(unsigned index) {
        statement(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args) + index * 8);
    }
    void keep_bits(std::uint32_t mask) { statement(BPF_ALU | BPF_AND | BPF_K, mask); }

    void if_equal(std::uint32_t value, Label then, Label otherwise = Label::next) {
        jump(BPF_JEQ, value, then, otherwise);
    }
    void if_any_bit(std::uint32_t mask, Label then, Label otherwise = Label::next) {
        jump(BPF_JSET, mask, then, otherwise);
    }
    void choose(std::span<const Case> cases) {
        for (const Case& each : cases) if_equal(each.value, each.target);
    }
    void go_to(Label target) { jump(BPF_JEQ, 0, target, target); }

    void mark(Label label) { places_[static_cast<size_t>(label)] = program_.size(); }
    void verdict(Label label, std::uint32_t action) {
        mark(label);
        statement(BPF_RET | BPF_K, action);
    }

    std::vector<sock_filter> finish() {
        for (size_t at = 0; at < program_.size(); ++at) {
            for (std::uint8_t* target : {&program_[at].jt, &program_[at].jf}) {
                if (*target != 0) *target = static_cast<std::uint8_t>(places_[*target] - at - 1);
            }
        }
        return std::move(program_);
    }

private:
    void statement(std::uint16_t code, size_t operand) {
        program_.push_back({code, 0, 0, static_cast<std::uint32_t>(operand)});
    }
    // Until finish(), the offsets hold labels.
    void jump(std::uint16_t test, std::uint32_t operand, Label then, Label otherwise) {
        program_.push_back({static_cast<std::uint16_t>(BPF_JMP | test | BPF_K),
                            static_cast<std::uint8_t>(then), static_cast<std::uint8_t>(otherwise),
                            operand});
    }

    std::vector<sock_filter> program_;
    std::array<size_t, static_cast<size_t>(Label::count)> places_{};
};

// MPTCP and SMC fall back to plain TCP on the wire, unseen by the TCP rules.
void guard_socket(Assembler& code) {
    using enum Label;
    constexpr std::uint32_t type_bits = 0xf;
    code.mark(socket);
    code.load_argument(0);
    code.if_equal(AF_SMC, no_family);
    code.if_equal(AF_INET, ip_socket);
    code.if_equal(AF_INET6, ip_socket, allow);
    code.mark(ip_socket);
    code.load_argument(2);
    code.if_equal(IPPROTO_IP, allow);
    code.if_equal(IPPROTO_TCP, allow);
    code.if_equal(IPPROTO_UDPLITE, no_protocol);
    code.load_argument(1);
    code.keep_bits(type_bits);
    code.if_equal(SOCK_STREAM, no_protocol, allow);
}

// TCP Fast Open connects in a send call, without connect(2).
void guard_send(Assembler& code) {
    using enum Label;
    code.mark(third_is_flags);
    code.load_argument(2);
    code.go_to(flags);
    code.mark(fourth_is_flags);
    code.load_argument(3);
    code.mark(flags);
    code.if_any_bit(MSG_FASTOPEN, no_operation, allow);
}

// Its arguments are in memory, out of a filter's sight, so the calls guarded above are refused.
void guard_socketcall(Assembler& code) {
    using enum Label;
    constexpr Case socket_and_sends[] = {
        {1, no_syscall}, {9, no_syscall}, {11, no_syscall}, {16, no_syscall}, {20, no_syscall}};
    code.mark(socketcall);
    code.load_argument(0);
    code.choose(socket_and_sends);
}

}  // namespace

// Each error is that of a kernel without the feature, which programs know how to fall back from.
seccomp::Filter port_guard() {
    using enum Label;
    Assembler code;
    code.load_arch();
    code.if_equal(native_arch, next, compat);
    code.load_number();
    code.choose(native_calls);
    code.choose(io_uring_calls);
    code.if_any_bit(x32_bit, no_syscall, allow);
    code.mark(compat);
    code.if_equal(compat_arch, next, no_syscall);
    code.load_number();
    code.choose(compat_calls);
    code.choose(io_uring_calls);
    code.go_to(allow);
    guard_socket(code);
    guard_send(code);
    guard_socketcall(code);
    code.verdict(allow, SECCOMP_RET_ALLOW);
    code.verdict(no_syscall, SECCOMP_RET_ERRNO | ENOSYS);
    code.verdict(no_family, SECCOMP_RET_ERRNO | EAFNOSUPPORT);
    code.verdict(no_protocol, SECCOMP_RET_ERRNO | EPROTONOSUPPORT);
    code.verdict(no_operation, SECCOMP_RET_ERRNO | EOPNOTSUPP);
    return {"landlock-ports", code.finish(), SECCOMP_FILTER_FLAG_SPEC_ALLOW};
}

seccomp::Filter notify_filter(std::span<const int> syscalls, int kernel_abi) {
    using enum Label;
    Assembler code;
    code.load_arch();
    code.if_equal(native_arch, next, allow);
    code.load_number();
    for (const int number : syscalls) code.if_equal(number, notify);
    code.verdict(allow, SECCOMP_RET_ALLOW);
    code.verdict(notify, SECCOMP_RET_USER_NOTIF);
    unsigned filter_flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // Keeps most signals from interrupting a watched call. It came with ABI 2, in Linux 5.19.
    if (kernel_abi >= 2) filter_flags |= SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    return {"landlock-learn", code.finish(), filter_flags};
}

}  // namespace stockade::landlock
