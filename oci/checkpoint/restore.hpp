#pragma once

#include "oci/extensions/prepared.hpp"
#include "runtime/criu/criu.hpp"
#include "runtime/jail/supervision.hpp"

namespace stockade::oci {

struct Restored {
    sys::Process init;
    Fd terminal;  // The master of its terminal, if it has one.
};

// Has CRIU make the container's processes, with `supervision` called as for any other container,
// so that cgroups, extensions and hooks are all in place before they run. If it has a barrier,
// they stay stopped until start. `given` is the flags of `restore`, if that is the command.
Restored restore(const Settings& settings, const Prepared& prepared, const Container& container,
                 jail::Supervision& supervision, const criu::Options* given);

}  // namespace stockade::oci
