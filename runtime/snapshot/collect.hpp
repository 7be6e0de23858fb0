#pragma once

#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

struct Collected {
    size_t layers = 0;
    size_t containers = 0;
};

// Takes a snapshot layer or a container's writes out of use at once, by a rename to `trash`, which
// is a new path in tmp/.
void move_to_trash(const Store& store, const std::string& path, const std::string& trash);

// Removes the writes of containers that their engine has removed, the snapshot layers that no name,
// container or running command uses, and what killed commands left. Call it without the store's
// lock.
Collected collect(const Store& store);

// The same for `delete`: it runs at most once a minute, stops after a short time, and leaves
// the rest to a later call.
void collect_briefly(const Store& store);

}  // namespace stockade::snapshot
