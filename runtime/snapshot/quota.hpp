// snapshots.maxBytes, which bounds the snapshot layers of all namespaces together.
// Call these without the store's lock.
#pragma once

#include "runtime/snapshot/collect.hpp"

namespace stockade::snapshot {

// What a new snapshot layer may take, counting the room of cached ones that nothing uses. Absent
// if there is no limit.
std::optional<std::uint64_t> find_room(const Store& store, Effort effort);

// Evicts cached snapshots, least recently used first, until `size` more bytes fit.
void make_room(const Store& store, std::uint64_t size, Effort effort);

// The bytes that the snapshot layers of all namespaces take.
std::uint64_t stored_bytes(const Store& store);

}  // namespace stockade::snapshot
