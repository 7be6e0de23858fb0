#include "bundle/annotations/apply.hpp"

#include "runtime/jail/harden.hpp"
#include "runtime/jail/landlock.hpp"
#include "runtime/policy/landlock.hpp"

namespace stockade::bundle {

void apply_policies(jail::Plan& plan, const Policies& policies) {
    jail::harden(plan, policies.config.floor.jail, policies.jail);
    if (const auto& floor = policies.config.floor.landlock) {
        // An image that made /tmp a link to / would otherwise widen the floor's rw:/tmp.
        jail::add_landlock(plan, policy::parse_landlock(*floor), /*follows_links=*/false);
    }
    if (!policies.landlock) return;
    const policy::Landlock asked = policy::parse_landlock(*policies.landlock);
    if (asked.mode == policy::Landlock::Mode::learn) {
        jail::add_learning(plan, asked.origin);
    } else {
        jail::add_landlock(plan, asked);
    }
}

bool is_learning(const Policies& policies) {
    return policies.landlock &&
           policy::parse_landlock(*policies.landlock).mode == policy::Landlock::Mode::learn;
}

}  // namespace stockade::bundle
