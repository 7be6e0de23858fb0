#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/landlock/log/denial.hpp"
#include "runtime/landlock/ruleset.hpp"
#include "runtime/landlock/watch/watcher.hpp"

namespace stockade::landlock {

// Called in the watcher's process, with the descriptor that was given to make_logger().
using WriteDenial = std::function<void(FdRef output, Denial denial)>;

// Passes on what `rulesets` deny, with the time and the program filled in and every text made
// printable. Equal denials are passed on only once in each ten seconds.
std::unique_ptr<Recorder> make_logger(std::vector<Ruleset> rulesets, Fd output, WriteDenial write);

}  // namespace stockade::landlock
