#include "runtime/egress/restrictions.hpp"

#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/net.h>
#include <sched.h>
#include <sys/socket.h>

#include <algorithm>

#include "runtime/seccomp/builtin.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

using sys::capability_bit;

// Each can remove the rules, leave the namespace, or change packets after the rules have run.
constexpr sys::CapabilityMask forbidden = capability_bit(CAP_NET_ADMIN) |
                                          capability_bit(CAP_SYS_ADMIN) |
                                          capability_bit(CAP_SYS_MODULE) | capability_bit(CAP_BPF);

// AF_VSOCK reaches the hypervisor without passing the firewall. socketcall and io_uring can make a
// socket whose family a filter does not see.
seccomp::Filter vsock_filter() {
    using seccomp::Action;
    const auto first_is = [](std::uint64_t value) {
        return seccomp::Condition{0, seccomp::Operator::masked_equal, 0xffffffff, value};
    };
    seccomp::Profile profile{
        .default_action = Action::allow,
        .syscalls = {{{"socket"}, Action::error, EAFNOSUPPORT, {first_is(AF_VSOCK)}},
                     {{"socketcall"}, Action::error, ENOSYS, {first_is(SYS_SOCKET)}},
                     {{"io_uring_setup"}, Action::error, ENOSYS}}};
#if defined(__x86_64__)
    constexpr std::uint32_t x32 = AUDIT_ARCH_X86_64 & ~__AUDIT_ARCH_64BIT;
    profile.architectures = {AUDIT_ARCH_I386, x32};
#elif defined(__aarch64__)
    profile.architectures = {AUDIT_ARCH_ARM};
#endif
    constexpr unsigned spec_allow = 1U << 2;  // It must not slow the container down by itself.
    return {.name = "egress", .program = seccomp::assemble(profile), .flags = spec_allow};
}

}  // namespace

void restrict_process(jail::Plan& plan) {
    auto& [bounding, effective, permitted, inheritable, ambient] = plan.capabilities;
    const sys::CapabilityMask granted = bounding | effective | permitted | inheritable | ambient;
    if ((granted & forbidden) != 0) {
        throw Error("an egress policy cannot confine a process that has {}",
                    text::join(sys::capability_names(granted & forbidden), ", "));
    }
    // Engines grant it by default, so refusing it would refuse nearly every container.
    if (const sys::CapabilityMask raw = capability_bit(CAP_NET_RAW); (granted & raw) != 0) {
        for (auto* set : {&bounding, &effective, &permitted, &inheritable, &ambient}) *set &= ~raw;
        plan.notes.push_back({"egress", "CAP_NET_RAW is dropped: it could bypass the firewall"});
    }
    plan.filters.insert(plan.filters.begin(), vsock_filter());
}

void require_namespaces(const jail::Plan& plan) {
    const auto has = [&](int type) {
        return (plan.namespaces.create & type) != 0 ||
               std::ranges::count(plan.namespaces.join, type, &jail::Namespaces::Existing::type) >
                   0;
    };
    if (!has(CLONE_NEWNET)) {
        throw Error("an egress policy cannot be put on the host's network namespace");
    }
    if (!has(CLONE_NEWPID))
        throw Error("an egress policy cannot be enforced in the host's PID namespace");
}

}  // namespace stockade::egress
