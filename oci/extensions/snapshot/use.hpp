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
    std::string key;      // The key of its writes in the store.
    bool is_new = false;  // False if it continues with the writes of an earlier container.
    std::vector<std::string> warnings;  // For the container's standard error, when it starts.

    static bool exists(const Container& container);
    static SnapshotUse read(const Container& container);
    std::string text() const;
    // As in "from deps, ephemeral".
    std::string describe() const;
};

// Gives the plan the overlays of the root and the volumes. Returns the folder of CRIU's images
// that the container is to resume from, or an empty string.
std::string attach_snapshot(const snapshot::Policy& wanted, Prepared& prepared,
                            const Container& container);

// Waits for the disk, so call it while the container is busy setting itself up.
void flush_snapshot(const Prepared& prepared);
// Engines hide the runtime's log, so the warnings go where the container's own output does.
void show_warnings(const Container& container);
// Saves or discards the writes of a container whose processes have ended, as its policy says.
void release_snapshot(const Container& container);

// Throws if `save-on-exit` has a name that is taken.
void require_free_name(const snapshot::Store& store, const std::string& name);

snapshot::Owners owners_of(const bundle::Spec& spec);
// The name of the container's image. Empty unless the engine gives it.
std::string image_of(const Record& record);

}  // namespace stockade::oci
