#pragma once

#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

struct Collected {
    size_t layers = 0;
    size_t containers = 0;
};

// Takes a layer or a container's writes out of use at once, by a rename to `grave` in tmp/.
void bury(const Store& store, const std::string& path, const std::string& grave);

// Removes the writes of containers that are gone for good, the layers that no name, container or
// running command uses, and what killed commands left. Call it without the store's lock.
Collected collect(const Store& store);

// The same for `delete`: at most once a minute, and leaving the rest to a later call once it has
// taken a moment.
void collect_briefly(const Store& store);

}  // namespace stockade::snapshot
