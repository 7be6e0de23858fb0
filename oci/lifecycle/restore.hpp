#pragma once

#include "oci/lifecycle/prepare.hpp"
#include "runtime/criu/criu.hpp"
#include "runtime/jail/supervision.hpp"

namespace stockade::oci {

// The flags of `restore`, if that is the command, with the images that apply: those named, else
// `memory` from the container's snapshot, else ./checkpoint.
criu::Options restore_options(const criu::Options* given, const std::string& memory,
                              const Container& container);

// Has CRIU make the container's processes, with `supervision` called as for any other container,
// so that cgroups, egress rules and hooks are all in place before they run. If it has a barrier,
// they stay stopped until start. Returns the terminal's master if it stays with us.
Fd restore_init(const Settings& settings, const Prepared& prepared, const Handover& handover,
                Container& container, jail::Supervision& supervision, criu::Options options);

}  // namespace stockade::oci
