#pragma once

#include <span>
#include <vector>

#include "runtime/landlock/ruleset.hpp"

namespace stockade::landlock {

// Opens the file that `rule` is about, and pins the rule to its inode and its canonical path. The
// result is empty if the path is missing, or is not the expected file.
Fd pin_rule(FdRef root, PathRule& rule, bool follows_links);

// Confines the calling thread, resolving paths from its root. It needs no_new_privs or
// CAP_SYS_ADMIN. Returns the rulesets as enforced: each rule is pinned to its inode, and the rules
// for missing paths are removed.
std::vector<Ruleset> enforce(std::span<const Ruleset> rulesets);

}  // namespace stockade::landlock
