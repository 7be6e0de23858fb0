// Turns a container's writes into a snapshot layer.
#pragma once

#include "runtime/snapshot/draft.hpp"
#include "runtime/snapshot/work.hpp"

namespace stockade::snapshot {

// Copies a container's writes into the draft, and returns the record to publish it with.
Layer copy_writes(const Store& store, const Work& work, Draft& draft);

// Publishes the writes of a container that has no process, by rename wherever that can be done.
std::string save_idle(const Store& store, const Work& work, Draft& draft);

}  // namespace stockade::snapshot
