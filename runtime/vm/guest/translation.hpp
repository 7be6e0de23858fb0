// Swaps the guest's addresses for their aliases in each packet that leaves its interface, and back
// in each that arrives. The host cannot do this, since recent kernels let nftables rewrite no
// packet in a network namespace that a user namespace owns.
#pragma once

#include "runtime/vm/links.hpp"

namespace stockade::vm::guest {

// The modules that it needs.
inline constexpr const char* translation_modules[] = {"sch_ingress", "cls_u32", "act_pedit"};

// It uses traffic control, which a container that flushes its firewall leaves alone.
void translate_addresses(Link& link, const std::vector<Alias>& aliases);

}  // namespace stockade::vm::guest
