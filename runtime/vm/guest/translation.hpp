// Swaps the guest's addresses for their aliases in each packet that leaves its interface, and back
// in each that arrives. The host cannot do this, since recent kernels refuse nftables' payload
// rewriting in a network namespace that a user namespace owns.
#pragma once

#include "runtime/vm/links.hpp"

namespace stockade::vm::guest {

// It uses traffic control, which a container that flushes its firewall leaves alone.
void translate_addresses(Link& link, const std::vector<Alias>& aliases);

}  // namespace stockade::vm::guest
