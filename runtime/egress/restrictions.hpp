#pragma once

#include "runtime/jail/plan.hpp"

namespace stockade::egress {

// For every process in a namespace that has a policy. Drops CAP_NET_RAW with a note, and blocks
// AF_VSOCK. Throws for the capabilities that could remove the firewall.
void restrict_process(jail::Plan& plan);

// Throws unless the plan has the namespaces that a policy needs.
void require_namespaces(const jail::Plan& plan);

}  // namespace stockade::egress
