// The jail's unconditional layers, on top of whatever an engine asked for.
#pragma once

#include <string_view>

#include "runtime/jail/plan.hpp"

namespace stockade::jail {

// Each of the two is empty, "hardened" or "vmm", and the narrower counts. Sets no_new_privs,
// empties every capability set and puts the built-in filter first.
void harden(Plan& plan, std::string_view floor, std::string_view annotation);

}  // namespace stockade::jail
