#pragma once

#include "bundle/annotations/annotations.hpp"
#include "runtime/jail/plan.hpp"

namespace stockade::bundle {

// Puts the jail profile and the Landlock policies, floors first, on a new container's plan.
void apply_policies(jail::Plan& plan, const Policies& policies);

// Whether the Landlock annotation asks for mode=learn.
bool is_learning(const Policies& policies);

}  // namespace stockade::bundle
