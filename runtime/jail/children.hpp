#pragma once

#include "runtime/jail/channel.hpp"
#include "runtime/jail/plan.hpp"
#include "runtime/jail/supervision.hpp"

namespace stockade::jail {

// The life of the supervisor's child: it applies the outer stage, then forks the jailed process,
// which applies the inner stage and launches the program. Neither ever returns or unwinds.
[[noreturn]] void run_children(const Plan& plan, const Supervision& supervision,
                               Channel setup_channel, Channel jailed_channel);

}  // namespace stockade::jail
