// Making, listing and removing a cgroup with its sub-cgroups, and storing its owner's token.
#pragma once

#include "runtime/cgroup/location.hpp"

namespace stockade::cgroup {

// Makes the cgroup and its parents, ready for a process to join. False if it existed already.
bool make_cgroup(const Directory& directory);

bool has_controller(const Directory& v2, std::string_view controller);
// Enables every controller in the cgroup's ancestors, as far as we have the right to.
void enable_controllers(const Directory& v2);

// Gives a v2 cgroup to a user, who may then make sub-cgroups but not raise its limits.
void delegate(const Directory& v2, uid_t owner);

void write_token(const Directory& directory, const std::string& token);
// Empty if the cgroup has no token, or is gone.
std::string read_token(const Directory& directory);

bool has_subgroups(const Directory& directory);

// The sorted PIDs, including sub-cgroups. v2 lists a process outside our PID namespace as 0.
std::vector<pid_t> processes_in(const Directory& directory);

void move_process(const std::vector<Directory>& directories, pid_t pid);

// Thaws a v1 freezer cgroup and those below it, which may have been frozen on their own.
void thaw_tree(const Directory& freezer);

// Both return false if the cgroup still has processes. The first also does if it has sub-cgroups.
bool remove_cgroup(const Directory& directory);
bool remove_cgroup_tree(const Directory& directory);

}  // namespace stockade::cgroup
