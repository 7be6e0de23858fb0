#pragma once

#include <memory>
#include <vector>

#include "runtime/landlock/ruleset.hpp"
#include "runtime/landlock/watch/watcher.hpp"

namespace stockade::landlock {

// Appends each new use to `journal`, until that has `max_bytes`. The watchers of a container's
// execs share the file and its limit. The files of the `implied` rules are left out.
std::unique_ptr<Recorder> make_learner(Fd journal, std::uint64_t max_bytes,
                                       std::vector<PathRule> implied = {});

}  // namespace stockade::landlock
