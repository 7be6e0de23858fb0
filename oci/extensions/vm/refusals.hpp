// What a config can ask of a container, and a VM cannot give.
#pragma once

#include "oci/extensions/prepared.hpp"

namespace stockade::oci {

// Throws "PATH: CAUSE" for the first such thing. Bind sources are examined when they are mounted.
void require_possible_in_vm(const bundle::Spec& spec);

// What Landlock records would be in the guest, and end with it. So this throws for a policy that
// only records, and adds a warning to the plan for one that also enforces.
void check_landlock_records(Prepared& prepared);

}  // namespace stockade::oci
