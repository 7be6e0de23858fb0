// The systemd cgroup driver. systemd makes the scope, and is told the limits too, since it would
// otherwise reset them at its next reload.
#pragma once

#include "runtime/cgroup/location.hpp"

namespace stockade::cgroup::systemd {

struct ScopeName {
    std::string slice;
    std::string unit;
    std::string path;  // Its cgroup, relative to the cgroup of systemd itself.
};
// Reads a cgroupsPath of the form SLICE:PREFIX:NAME.
ScopeName scope_name(const std::string& cgroups_path, const std::string& id, bool user_bus);

// Sets the location's unit and bus, and returns the absolute path that the cgroup will have.
std::string place_scope(const Request& request, bool v2, Location& location);

void start_scope(const Location& location, const Request& request, pid_t pid);
void update_scope(const Location& location, const Resources& resources);
// `subgroup` is empty or starts with a slash.
void attach(const Location& location, const std::string& subgroup, pid_t pid);
void stop_scope(const Location& location);
// Waits for systemd to remove a scope whose processes are ending, which it does unasked. False if
// the scope has to be stopped. Removing the cgroup first would leave the unit running for ever.
bool await_collection(const Location& location);
// Stops the scope only if it has no process, since it may belong to another container.
void stop_if_empty(const Location& location);

}  // namespace stockade::cgroup::systemd
