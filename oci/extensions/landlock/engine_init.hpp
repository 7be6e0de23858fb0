// With --init, an engine mounts a small program of its own and has that start the user's.
#pragma once

#include <vector>

#include "runtime/jail/plan.hpp"

namespace stockade::oci {

// Lets each of the plan's rulesets execute that one file. Returns the rule; none without --init.
std::vector<landlock::PathRule> add_rule_for_init(jail::Plan& plan);

}  // namespace stockade::oci
