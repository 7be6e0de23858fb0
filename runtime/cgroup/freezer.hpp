// The freezer of v1 and of v2.
#pragma once

#include "runtime/cgroup/location.hpp"

namespace stockade::cgroup::freezer {

bool is_available(const Directory& directory);

// Waits until every process is frozen. On a timeout it thaws the cgroup and returns false.
bool freeze(const Directory& directory, int timeout_ms);
void thaw(const Directory& directory);

// Also true while the processes are still being frozen. False if the cgroup is gone.
bool is_frozen(const Directory& directory);
// Whether a v1 cgroup cannot be thawed because one of its ancestors is frozen.
bool has_frozen_ancestor(const Directory& directory);

}  // namespace stockade::cgroup::freezer
