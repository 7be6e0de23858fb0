#include "bundle/annotations/apply.hpp"

#include "runtime/jail/harden.hpp"
#include "runtime/jail/landlock.hpp"
#include "runtime/landlock/policy.hpp"

namespace stockade::bundle {

void apply_policies(jail::Plan& plan, const Policies& policies) {
    jail::harden(plan, policies.config.floor.jail, policies.jail);
    if (const auto& floor = policies.config.floor.landlock) {
        // An image that made /tmp a link to / would otherwise widen the floor's rw:/tmp.
        jail::add_landlock(plan, landlock::parse_policy(*floor), /*follows_links=*/false);
    }
    if (!policies.landlock) return;
    const landlock::Policy asked = landlock::parse_policy(*policies.landlock);
    if (asked.mode == landlock::Policy::Mode::learn) {
        jail::add_learning(plan, asked.origin);
    } else {
        jail::add_landlock(plan, asked);
    }
}

bool is_learning(const Policies& policies) {
    return policies.landlock &&
           landlock::parse_policy(*policies.landlock).mode == landlock::Policy::Mode::learn;
}

}  // namespace stockade::bundle
