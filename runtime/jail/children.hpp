#pragma once

#include "runtime/jail/channel.hpp"
#include "runtime/jail/plan.hpp"
#include "runtime/jail/supervision.hpp"

namespace stockade::jail {

// Whether the supervisor's child can be born into the jail's PID namespace and be the jailed
// process itself, which saves a fork. Nobody can see into that namespace yet.
bool is_born_jailed(const Plan& plan, const Supervision& supervision);

// The life of the supervisor's child: it applies the outer stage, then forks the jailed process,
// which applies the inner stage and launches the program. Neither ever returns or unwinds.
// Without a `jailed_channel`, the child goes on as the jailed process.
[[noreturn]] void run_children(const Plan& plan, const Supervision& supervision,
                               Channel setup_channel, Channel jailed_channel);

}  // namespace stockade::jail
