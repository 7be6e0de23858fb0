// The snapshot commands that act on a container. Each takes its id, or a unique prefix of it.
#pragma once

#include <string>

#include "oci/settings.hpp"
#include "runtime/snapshot/store.hpp"

namespace stockade::oci {

// The store of the operator's present settings.
snapshot::Store open_store(const Settings& settings, const std::string& pod_namespace);

// Returns the new snapshot's id.
std::string save_snapshot(const Settings& settings, const std::string& id, const std::string& name,
                          bool with_memory);

void roll_back(const Settings& settings, const std::string& id, const std::string& reference);

// Drops what a deleted container left for its restart.
void drop_writes(const Settings& settings, const std::string& id);

}  // namespace stockade::oci
