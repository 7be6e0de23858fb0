// The snapshot commands that act on a container. Each takes its id, or a unique prefix of it.
#pragma once

#include <functional>
#include <string>

#include "oci/settings.hpp"
#include "oci/state/container.hpp"
#include "runtime/snapshot/store.hpp"

namespace stockade::oci {

// The store of the operator's present settings.
snapshot::Store open_store(const Settings& settings, const std::string& pod_namespace);

// Writes CRIU's images to a folder, and calls `then` before any process goes on.
using DumpMemory = std::function<void(const Container&, const std::string& images,
                                      const std::function<void()>& then)>;

// Returns the new snapshot's id. Without `dump_memory` it saves only the files.
std::string save_snapshot(const Settings& settings, const std::string& id, const std::string& name,
                          const DumpMemory& dump_memory);

void roll_back(const Settings& settings, const std::string& id, const std::string& name_or_id);

// The changes of a snapshot or a container. They stay in the store while this lives.
struct Changes {
    snapshot::Chain chain;
    std::function<snapshot::Trees()> open;  // Call it with access to the files.
};
Changes changes_of_container(const Settings& settings, const std::string& id);

// Drops what a deleted container left for its restart.
void drop_writes(const Settings& settings, const std::string& id);

}  // namespace stockade::oci
