#pragma once

#include "runtime/jail/plan.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::jail {

// Gives the new user namespace of `process`, a PID or "self", its maps. Where we lack the
// privilege for them, newuidmap and newgidmap do it.
void write_id_maps(const std::string& process, const IdMaps& maps);

// A user namespace that has these maps and no process, for an id-mapped mount.
Fd make_user_namespace(const IdMaps& maps);

}  // namespace stockade::jail
