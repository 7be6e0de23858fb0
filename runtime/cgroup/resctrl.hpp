// Intel RDT: shares of cache and memory bandwidth, through the resctrl filesystem.
#pragma once

#include "runtime/cgroup/location.hpp"

namespace stockade::cgroup::resctrl {

// Decides the container's groups in the filesystem at `root`, and makes nothing.
ResctrlGroup place(const std::string& root, const IntelRdt& config, const std::string& id);

void create(const ResctrlGroup& group, const IntelRdt& config);
void add(const ResctrlGroup& group, pid_t pid);
// Writes the schemata that `config` has, and leaves the others.
void write_schemata(const ResctrlGroup& group, const IntelRdt& config);
// Removes what belongs to this container alone.
void remove(const ResctrlGroup& group);

}  // namespace stockade::cgroup::resctrl
