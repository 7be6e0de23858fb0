// Landlock's parts of a plan: the rulesets, the filters that go with them, and the notes.
#pragma once

#include "runtime/jail/plan.hpp"

namespace stockade::landlock {
struct Policy;
}

namespace stockade::jail {

// Adds a policy, which narrows any that the plan has. With `follows_links` off, a rule whose path
// leads through a symbolic link counts as missing: for rules that must hold against the root's
// author. Learning is refused, since it needs a supervisor; see add_learning().
void add_landlock(Plan& plan, const landlock::Policy& policy, bool follows_links = true);

// Adds a ruleset that is already fitted to this kernel.
void add_ruleset(Plan& plan, landlock::Ruleset ruleset);

// These two add the filter whose listener must be given to landlock::start_watcher. They come after
// the rulesets, and add_learning() comes first.
void add_learning(Plan& plan, const std::string& origin);
// If the process cannot have a listener, this adds a warning instead and returns the reason.
std::string add_logging(Plan& plan);

}  // namespace stockade::jail
