#pragma once

#include <span>
#include <vector>

#include "runtime/landlock/ruleset.hpp"

namespace stockade::landlock {

// Confines the calling thread, resolving paths from its root. It needs no_new_privs or
// CAP_SYS_ADMIN. Returns the rulesets as enforced: each rule is pinned to its inode, and the rules
// for missing paths are removed.
std::vector<Ruleset> enforce(std::span<const Ruleset> rulesets);

}  // namespace stockade::landlock
