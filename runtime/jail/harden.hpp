// The jail's unconditional layers, on top of whatever an engine asked for.
#pragma once

#include <set>
#include <string>

#include "runtime/jail/plan.hpp"

namespace stockade::jail {

struct Hardening {
    bool is_vmm = false;             // The `vmm` allow-list instead of `default`.
    sys::CapabilityMask keep = 0;    // These stay in each set that the plan has them in.
    std::set<std::string> syscalls;  // Added to the allow-list. The plan's own filters still apply.
};

// Sets no_new_privs, drops the capabilities and puts the built-in filter first.
void harden(Plan& plan, const Hardening& hardening);

}  // namespace stockade::jail
