// What io.stockade.snapshot adds to create and delete.
#pragma once

#include <optional>
#include <string>

#include "oci/state/container.hpp"
#include "runtime/snapshot/policy.hpp"

namespace stockade::oci {

struct Prepared;

// A container's snapshot.json. It is written before anything is made in the store.
struct SnapshotUse {
    snapshot::StoreOptions store;
    snapshot::Policy policy;
    std::string key;      // Of its writes.
    bool is_new = false;  // They began with this container.

    static SnapshotUse read(const Container& container);
    std::string text() const;
    // As in "from deps, ephemeral".
    std::string describe() const;
};

// Gives the plan's root the container's overlay. Returns the images that the container is to
// resume from, or an empty string.
std::string attach_snapshot(Prepared& prepared, const Container& container);

// Waits for the disk, so call it while the container is busy setting itself up.
void flush_snapshot(const Prepared& prepared);
// Saves or discards the writes of a container whose processes have ended, as its policy says.
void release_snapshot(const Container& container);

snapshot::Owners owners_of(const bundle::Spec& spec);

}  // namespace stockade::oci
