#pragma once

#include "runtime/jail/plan.hpp"
#include "runtime/jail/report.hpp"

namespace stockade::jail {

// Throws if the calling process has another thread, to which the layers would not apply.
void require_one_thread();

// Applies a plan to the calling process, which keeps its descriptors. The plan can have no program,
// no PID or time namespace, and no filter that has a listener or denies read, close or getcwd. A
// failed verification is only reported. After an error the process may be half jailed, and must
// end.
Report enter(const Plan& plan);

}  // namespace stockade::jail
