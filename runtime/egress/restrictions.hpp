#pragma once

#include "runtime/jail/plan.hpp"

namespace stockade::egress {

// Takes from a process what would get it round the firewall, with a note, or throws where that
// would change what it was meant for. It applies to every process in a guarded namespace.
void restrict_process(jail::Plan& plan);

// Throws unless the plan has the namespaces that a policy needs.
void require_namespaces(const jail::Plan& plan);

}  // namespace stockade::egress
