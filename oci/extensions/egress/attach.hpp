// Puts a container under the egress policy of its network namespace. The first container brings the
// firewall and the proxy, and later ones join.
#pragma once

#include "oci/extensions/prepared.hpp"
#include "oci/state/container.hpp"

namespace stockade::oci {

// Checks the policies and their grants, and adds to the plan. It makes nothing. Null if no policy
// can apply to the container.
std::unique_ptr<Setup> plan_egress(Prepared& prepared);

// Throws if the container has a policy and its firewall is gone.
void require_firewall(const Container& container);
// The same, and gives a later process the restrictions and variables of the first.
void restrict_exec(const Container& container, jail::Plan& plan);

// For a container whose first process is alive.
bool has_firewall(const Container& container);

}  // namespace stockade::oci
