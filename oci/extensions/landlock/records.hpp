// What a container's state folder has for Landlock: the pinned rules, and where its journal and
// its log are.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "oci/state/container.hpp"
#include "runtime/landlock/ruleset.hpp"
#include "runtime/landlock/watch/watcher.hpp"
#include "runtime/policy/operator_config.hpp"

namespace stockade::oci {

// `record` is a file with the rulesets as init has pinned them.
void save_rulesets(const Container& container, FdRef record);
// Throws if there are none: an exec must never go without them.
std::vector<landlock::Ruleset> saved_rulesets(const Container& container);

// Records where a new container's journal is, and empties that.
void begin_learning(const Container& container, const policy::OperatorConfig& config);
std::unique_ptr<landlock::Recorder> make_learner(const Container& container,
                                                 std::vector<landlock::PathRule> implied);

// Records where a new container's log is, and makes that if it is missing.
void begin_logging(const Container& container, const policy::OperatorConfig& config);
std::unique_ptr<landlock::Recorder> make_logger(const Container& container);

// Each is empty if the container in `folder` has no such file.
std::string saved_journal_path(const Folder& folder);
std::string saved_log_path(const Folder& folder);

}  // namespace stockade::oci
