#pragma once

#include "runtime/jail/channel.hpp"
#include "runtime/jail/plan.hpp"
#include "runtime/jail/supervision.hpp"

namespace stockade::jail {

// Whether the set-up child can be forked straight into the jail's PID namespace and become the
// jailed process, which saves a fork. It is safe because the namespace has no other process yet.
bool needs_only_one_fork(const Plan& plan, const Supervision& supervision);

// The main function of the set-up child. It applies the outer stage, then forks the jailed
// process, which applies the inner stage and executes the program. Neither returns or unwinds.
// Without a `jailed_channel`, the set-up child continues as the jailed process.
[[noreturn]] void run_children(const Plan& plan, const Supervision& supervision,
                               Channel setup_channel, Channel jailed_channel);

}  // namespace stockade::jail
