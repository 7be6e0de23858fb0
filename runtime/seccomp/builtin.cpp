#include "runtime/seccomp/builtin.hpp"

#include <linux/audit.h>
#include <linux/kvm.h>
#include <linux/net.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "runtime/seccomp/allow_lists.hpp"
#include "runtime/seccomp/bpf.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::seccomp {
namespace {

constexpr std::uint64_t namespace_flags = CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET |
                                          CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWUTS;
#ifdef __s390__
constexpr unsigned clone_flags_index = 1;
#else
constexpr unsigned clone_flags_index = 0;
#endif

Condition bits(unsigned index, std::uint64_t mask, std::uint64_t value) {
    return {index, Operator::masked_equal, mask, value};
}

// The kernel ignores the upper half of an int, so a filter must too.
std::vector<Condition> int_is_any(unsigned index, std::initializer_list<std::uint64_t> values) {
    std::vector<Condition> conditions;
    for (const std::uint64_t value : values) conditions.push_back(bits(index, 0xffffffff, value));
    return conditions;
}

class ProfileBuilder {
public:
    explicit ProfileBuilder(Action blocked) { profile.default_action = blocked; }

    void allow(std::string_view names, std::vector<Condition> args = {}) {
        add(names, Action::allow, std::move(args));
    }
    void block(std::string_view names, std::vector<Condition> args) {
        add(names, profile.default_action, std::move(args));
    }
    void hide(std::string_view names) { add(names, Action::error, {}).errno_ret = ENOSYS; }

    Profile profile;

private:
    Rule& add(std::string_view names, Action action, std::vector<Condition> args) {
        const auto words = text::words(names, " ");
        return profile.syscalls.emplace_back(
            Rule{.names = {words.begin(), words.end()}, .action = action, .args = std::move(args)});
    }
};

void add_vcpu_rules(ProfileBuilder& rules) {
    rules.allow("mmap mmap2 mprotect", {bits(2, PROT_EXEC, 0)});
    rules.allow("ioctl", int_is_any(1, {KVM_RUN, KVM_GET_MP_STATE, KVM_SET_MP_STATE,
                                        KVM_GET_ONE_REG, KVM_SET_ONE_REG, KVM_SET_SIGNAL_MASK,
                                        KVM_IRQ_LINE, KVM_SIGNAL_MSI}));
#ifdef __x86_64__
    rules.allow("ioctl", int_is_any(1, {KVM_GET_REGS, KVM_SET_REGS, KVM_GET_SREGS, KVM_SET_SREGS,
                                        KVM_GET_VCPU_EVENTS, KVM_SET_VCPU_EVENTS, KVM_INTERRUPT,
                                        KVM_NMI, KVM_KVMCLOCK_CTRL}));
#endif
}

void add_process_rules(ProfileBuilder& rules) {
    // These type into a terminal that the jail shares with its caller.
    rules.block("ioctl", int_is_any(1, {TIOCSTI, TIOCLINUX}));
    // A filter cannot read clone3's flags. C libraries fall back to clone, but only on ENOSYS.
    rules.hide("clone3");
    rules.allow(vmm_calls);
}

void add_vmm_rules(ProfileBuilder& rules) {
    // Fast open connects a socket without connect().
    rules.block("send sendmmsg sendto", {bits(3, MSG_FASTOPEN, MSG_FASTOPEN)});
    rules.block("sendmsg", {bits(2, MSG_FASTOPEN, MSG_FASTOPEN)});
    add_process_rules(rules);
    rules.allow("clone", {bits(clone_flags_index, namespace_flags | CLONE_THREAD, CLONE_THREAD)});
    rules.allow("prlimit64", int_is_any(0, {0}));
    rules.allow("sched_setaffinity");
    // Not a datagram pair, which can send to any address.
    constexpr std::uint64_t type_mask = 0xf;
    for (const std::uint64_t type : {SOCK_STREAM, SOCK_SEQPACKET}) {
        rules.allow("socketpair", {bits(0, 0xffffffff, AF_UNIX), bits(1, type_mask, type)});
    }
}

void add_ordinary_rules(ProfileBuilder& rules, bool only_unix_sockets) {
#if defined(__x86_64__)
    rules.profile.architectures = {AUDIT_ARCH_I386};
#elif defined(__aarch64__)
    rules.profile.architectures = {AUDIT_ARCH_ARM};
#endif
    add_process_rules(rules);
    rules.allow("clone", {bits(clone_flags_index, namespace_flags, 0)});
    // Other families ignore network namespaces, as AF_VSOCK does, or load rarely audited modules.
    // socketcall keeps the family in memory, where a filter cannot look.
    rules.allow("socket socketpair", int_is_any(0, {AF_UNIX}));
    if (!only_unix_sockets) rules.allow("socket", int_is_any(0, {AF_INET, AF_INET6, AF_NETLINK}));
    rules.block("socketcall", int_is_any(0, {SYS_SOCKET}));
    constexpr std::uint64_t query = 0xffffffff;
    rules.allow("personality", int_is_any(0, {PER_LINUX, PER_LINUX32, query}));
    rules.allow(ordinary_calls);
}

}  // namespace

LaunchCookie random_cookie() {
    LaunchCookie cookie{};
    sys::check(::getentropy(cookie.data(), sizeof cookie), "get random bytes");
    return cookie;
}

std::vector<sock_filter> assemble(const Profile& profile) {
    const std::uint32_t otherwise = return_value(profile.default_action, profile.default_errno_ret);
    std::vector<Table> tables{{.abi = Abi::native(), .otherwise = otherwise}};
    for (const std::uint32_t token : profile.architectures) {
        tables.push_back({.abi = Abi::of(token), .otherwise = otherwise});
    }
    const bool is_allow_list =
        profile.default_action == Action::error || profile.default_action == Action::notify;
    size_t names = 0;
    for (const Rule& rule : profile.syscalls) names += rule.names.size();
    for (Table& table : tables) {
        table.cases.reserve(names);
        if (is_allow_list) table.newest = table.abi.number_of(newest_considered_call);
        for (const Rule& rule : profile.syscalls) {
            for (const std::string& name : rule.names) {
                if (const auto number = table.abi.number_of(name)) table.add(*number, rule);
            }
        }
    }
    return generate(std::move(tables), otherwise);
}

Filter builtin_filter(Builtin which, const BuiltinOptions& options) {
    ProfileBuilder rules(options.notify ? Action::notify : Action::error);
    for (const std::string& name : options.extra_syscalls) {
        if (!is_syscall(name)) throw Error("there is no system call '{}'", text::printable(name));
        rules.allow(name);
    }
    if (const auto& cookie = options.launch_cookie) {
        rules.allow("execve",
                    {{3, Operator::equal, (*cookie)[0]}, {4, Operator::equal, (*cookie)[1]}});
    }
    rules.allow(vcpu_calls);

    // Without SPEC_ALLOW, so that a kernel which ties mitigations to seccomp applies them.
    Filter filter{.flags = options.notify ? unsigned{SECCOMP_FILTER_FLAG_NEW_LISTENER} : 0};
    switch (which) {
        case Builtin::ordinary:
            filter.name = "default";
            add_ordinary_rules(rules, options.only_unix_sockets);
            break;
        case Builtin::vmm:
            filter.name = "vmm";
            add_vmm_rules(rules);
            break;
        case Builtin::vcpu:
            filter.name = "vcpu";
            add_vcpu_rules(rules);
            break;
    }
    filter.program = assemble(rules.profile);
    return filter;
}

}  // namespace stockade::seccomp
