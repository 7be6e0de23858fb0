// The freezer of v1 and of v2.
#pragma once

#include "runtime/cgroup/location.hpp"

namespace stockade::cgroup::freezer {

bool is_available(const Directory& directory);

// Waits until every process has stopped. False, with the cgroup thawed again, if one has not
// within the time.
bool freeze(const Directory& directory, int timeout_ms);
void thaw(const Directory& directory);

// Also true while the processes are still stopping. False if the cgroup is gone.
bool is_frozen(const Directory& directory);
// Whether a v1 cgroup stays frozen whatever is written to it.
bool is_held_from_above(const Directory& directory);

}  // namespace stockade::cgroup::freezer
