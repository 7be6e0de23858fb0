#include "runtime/jail/landlock.hpp"

#include <linux/seccomp.h>

#include <algorithm>

#include "runtime/landlock/compile.hpp"
#include "runtime/landlock/filters.hpp"
#include "runtime/landlock/watch/syscalls.hpp"
#include "runtime/sys/error.hpp"

namespace stockade::jail {
namespace {

namespace ll = sys::landlock;

constexpr const char* layer = "landlock";

// Ours go first, since the other filters may deny seccomp().
void guard_ports(Plan& plan, ll::Access restricted) {
    std::erase_if(plan.filters,
                  [](const auto& each) { return each.name == landlock::port_guard_name; });
    plan.filters.insert(plan.filters.begin(), landlock::port_guard(restricted));
}

ll::Rights restricted_by(const Plan& plan) {
    ll::Rights all;
    for (const landlock::Ruleset& ruleset : plan.landlock) {
        all.files |= ruleset.handled.files;
        all.ports |= ruleset.handled.ports;
    }
    return all;
}

// A process can have only one seccomp listener. Returns what has taken it, if anything has.
std::string_view owner_of_listener(const Plan& plan) {
    for (const seccomp::Filter& filter : plan.filters) {
        // The listener that `stockade jail --debug` uses gives way to ours.
        const bool gives_way = filter.name == "default" || filter.name == "vmm";
        if ((filter.flags & SECCOMP_FILTER_FLAG_NEW_LISTENER) != 0 && !gives_way)
            return "linux.seccomp.listenerPath";
    }
    return landlock::has_inherited_listener() ? "the sandbox that stockade itself runs in" : "";
}

std::string lacks_listener(std::string_view word, std::string_view owner) {
    return fmt::format("{} needs the one seccomp listener that a process can have, and {} takes it",
                       word, owner);
}

void add_watch_filter(Plan& plan, const ll::Rights& rights) {
    plan.filters.insert(plan.filters.begin(), landlock::watch_filter(rights, ll::kernel_abi()));
}

}  // namespace

void add_landlock(Plan& plan, const landlock::Policy& policy, bool follows_links) {
    if (policy.mode == landlock::Policy::Mode::learn) {
        throw Error(
            "{}: mode=learn enforces nothing, and is for a container's annotation or 'stockade "
            "jail --landlock'",
            policy.origin);
    }
    if (!policy.handled.any()) landlock::refuse_empty(policy);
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
    plan.landlock.push_back(std::move(ruleset));
    if (plan.landlock.back().handled.ports != 0) guard_ports(plan, restricted_by(plan).ports);
}

void add_learning(Plan& plan, const std::string& origin) {
    if (const std::string_view owner = owner_of_listener(plan); !owner.empty()) {
        throw Error("{}: {}", origin, lacks_listener("mode=learn", owner));
    }
    const ll::Rights everything = ll::rights_of(ll::newest_abi);
    // What is learned must be what the job does under the port rules that it will be given.
    guard_ports(plan, everything.ports);
    add_watch_filter(plan, everything);
    plan.notes.push_back({layer, origin + ": mode=learn: watching, not enforcing", false});
}

std::string add_logging(Plan& plan) {
    const ll::Rights restricted = restricted_by(plan);
    if (!restricted.any() ||
        std::ranges::count(plan.filters, landlock::watch_filter_name, &seccomp::Filter::name) > 0)
        return {};
    const std::string_view owner = owner_of_listener(plan);
    if (owner.empty()) {
        add_watch_filter(plan, restricted);
        return {};
    }
    std::string cause = lacks_listener("the word 'log'", owner);
    plan.notes.push_back({layer, cause + "; the Landlock policy is enforced without a log"});
    return cause;
}

}  // namespace stockade::jail
