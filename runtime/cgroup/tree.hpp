// Making, marking, searching and removing a cgroup with all that is below it.
#pragma once

#include "runtime/cgroup/location.hpp"

namespace stockade::cgroup {

// Makes it and its parents, ready for a process to enter. False if it was there already.
bool make_cgroup(const Directory& directory);

bool has_controller(const Directory& v2, std::string_view controller);
// Hands every controller down to it, as far as we may.
void enable_controllers(const Directory& v2);

// Gives a v2 cgroup to a user, who may then divide it but not raise its limits.
void delegate(const Directory& v2, uid_t owner);

void set_mark(const Directory& directory, const std::string& token);
// Empty if it has none, or is gone.
std::string read_mark(const Directory& directory);

// Sorted. A process of a v2 cgroup that our PID namespace does not show is listed as 0.
std::vector<pid_t> processes_in(const Directory& directory);

// Thaws a v1 freezer cgroup and those below it, which may have been frozen on their own.
void thaw_tree(const Directory& freezer);

// Both are false if it is still in use. The first also takes a sub-cgroup for use.
bool remove_cgroup(const Directory& directory);
bool remove_cgroup_tree(const Directory& directory);

}  // namespace stockade::cgroup
