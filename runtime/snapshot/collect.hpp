// Garbage collection. Call these without the store's lock, unless they say otherwise.
#pragma once

#include <set>

#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

struct Collected {
    size_t layers = 0;
    size_t containers = 0;
};

// Takes a snapshot layer or a container's writes out of use at once, by a rename to `trash`, which
// is a new path in tmp/. The caller holds the store's lock.
void move_to_trash(const Store& store, const std::string& path, const std::string& trash);

// The snapshot layers that a name, a container or a running command uses. The cache does not
// count. The caller holds the store's lock.
std::set<std::string> layers_in_use(const Store& store);

// Moves to the trash the writes of containers that their engine has removed, and the snapshot
// layers that are neither in use nor cached.
Collected discard_unused(const Store& store);

// `brief` stops after a tenth of a second, however much there is.
enum class Effort { brief, full };
// Removes the trash, and what killed commands left. Returns whether it got through.
bool empty_trash(const Store& store, Effort effort);

// All of that, for `snapshot gc`, which also drops what only the cache keeps.
Collected collect(const Store& store);

// For `delete`. It looks for garbage at most once a minute, and leaves what it cannot remove in a
// brief effort to the next call.
void collect_briefly(const Store& store);

}  // namespace stockade::snapshot
