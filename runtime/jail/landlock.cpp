#include "runtime/jail/landlock.hpp"

#include <linux/seccomp.h>

#include <algorithm>

#include "runtime/landlock/compile.hpp"
#include "runtime/landlock/filters.hpp"
#include "runtime/landlock/learn/watcher.hpp"
#include "runtime/sys/error.hpp"

namespace stockade::jail {
namespace {

constexpr const char* layer = "landlock";

// Ours go first, since the other filters may deny seccomp().
void guard_ports(Plan& plan) {
    const auto found =
        std::ranges::find(plan.filters, landlock::port_guard_name, &seccomp::Filter::name);
    if (found == plan.filters.end())
        plan.filters.insert(plan.filters.begin(), landlock::port_guard());
}

}  // namespace

void add_landlock(Plan& plan, const landlock::Policy& policy, bool follows_links) {
    if (policy.mode == landlock::Policy::Mode::learn) {
        throw Error("{}: mode=learn enforces nothing, and is for a container's annotation alone",
                    policy.origin);
    }
    landlock::Ruleset ruleset = landlock::compile(policy, sys::landlock::kernel_abi());
    ruleset.follows_links = follows_links;
    for (const std::string& warning : policy.warnings) {
        plan.notes.push_back({layer, fmt::format("{}: {}", policy.origin, warning)});
    }
    if (ruleset.dropped.any()) {
        plan.notes.push_back(
            {layer, fmt::format("{}: best effort: does not restrict {}", policy.origin,
                                landlock::describe_lack(ruleset.dropped, ruleset.kernel_abi))});
    }
    add_ruleset(plan, std::move(ruleset));
}

void add_ruleset(Plan& plan, landlock::Ruleset ruleset) {
    if (ruleset.handled.ports != 0) guard_ports(plan);
    plan.landlock.push_back(std::move(ruleset));
}

void add_learning(Plan& plan, const std::string& origin) {
    for (const seccomp::Filter& filter : plan.filters) {
        if ((filter.flags & SECCOMP_FILTER_FLAG_NEW_LISTENER) == 0) continue;
        throw Error(
            "{}: mode=learn needs the one seccomp listener that a process can have, and "
            "linux.seccomp.listenerPath takes it",
            origin);
    }
    // What is learned must be what the job does under the port rules that it will be given.
    guard_ports(plan);
    plan.filters.insert(plan.filters.begin(),
                        landlock::learning_filter(sys::landlock::kernel_abi()));
    plan.notes.push_back({layer, origin + ": mode=learn: watching, not enforcing", false});
}

}  // namespace stockade::jail
