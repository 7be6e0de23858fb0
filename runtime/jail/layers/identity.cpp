// The jail's session, keyring, host names and sysctls.
#include <sched.h>

#include "runtime/jail/layers/layers.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/netlink.hpp"
#include "runtime/sys/thread.hpp"

namespace stockade::jail::layers {
namespace {

// Leaves the caller's terminal, into which the jail could otherwise type.
void start_session(const Plan&, Context&) {
    sys::check(::setsid(), "start a session");
}

void join_keyring(const Plan& plan, Context& context) {
    const auto label_new_keys = [&](std::string_view label) {
        if (plan.selinux_label.empty()) return;
        in_context("process.selinuxLabel",
                   [&] { sys::write_procfs(context.proc, "self/attr/keycreate", label); });
    };
    label_new_keys(plan.selinux_label);
    const bool joined = sys::join_session_keyring(plan.keyring);
    label_new_keys("\n");
    if (!joined) context.skip(keyring.name, "the kernel has no keyrings");
}

void set_domain_name(const std::string& name) {
    sys::check(::setdomainname(name.data(), name.size()), "set the domain name '{}'", name);
}

void set_names(const Plan& plan, Context&) {
    if (const std::string& name = plan.hostname; !name.empty()) {
        sys::check(::sethostname(name.data(), name.size()), "set the host name '{}'", name);
    }
    if (!plan.domainname.empty()) set_domain_name(plan.domainname);
}

void write_sysctls(const Plan& plan, Context& context) {
    for (const Sysctl& sysctl : plan.sysctls) {
        // Only the host's root may write this one's file, whoever owns the namespace.
        if (sysctl.path == "kernel/domainname") {
            set_domain_name(sysctl.value);
        } else {
            sys::write_procfs(context.proc, "sys/" + sysctl.path, sysctl.value);
        }
    }
}

}  // namespace

constexpr Layer session{"session", has_program, start_session};

constexpr Layer keyring{"keyring", [](const Plan& plan) { return !plan.keyring.empty(); },
                        join_keyring};

constexpr Layer loopback{
    "loopback", [](const Plan& plan) { return (plan.namespaces.create & CLONE_NEWNET) != 0; },
    [](const Plan&, Context&) { sys::bring_up_loopback(); }};

constexpr Layer host_names{
    "host-names",
    [](const Plan& plan) { return !plan.hostname.empty() || !plan.domainname.empty(); }, set_names};

constexpr Layer sysctls{"sysctls", [](const Plan& plan) { return !plan.sysctls.empty(); },
                        write_sysctls};

}  // namespace stockade::jail::layers
