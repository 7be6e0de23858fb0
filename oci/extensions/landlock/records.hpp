// What a container's state folder has for Landlock: the pinned rules, and where learning goes.
#pragma once

#include <vector>

#include "oci/state/container.hpp"
#include "runtime/landlock/ruleset.hpp"
#include "runtime/policy/operator_config.hpp"

namespace stockade::oci {

// `record` is a file with the rulesets as init has pinned them.
void save_rulesets(const Container& container, FdRef record);
// Throws if there are none: an exec must never go without them.
std::vector<landlock::Ruleset> saved_rulesets(const Container& container);

// Begins a new container's journal.
void begin_learning(const Container& container, const policy::OperatorConfig& config);
// Has a process of the container watched, through the listener of its learning filter.
void watch(const Container& container, FdRef listener);

}  // namespace stockade::oci
