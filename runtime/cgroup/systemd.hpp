// The systemd driver. systemd makes the scope and is told its limits, since it would otherwise
// put its own back at the next reload. The bus is the business of the companion stockade-systemd.
#pragma once

#include "runtime/cgroup/location.hpp"

namespace stockade::cgroup::systemd {

struct ScopeName {
    std::string slice;
    std::string unit;
    std::string path;  // Its cgroup, from the manager's own.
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
// For a scope that may be another container's.
void stop_if_empty(const Location& location);

}  // namespace stockade::cgroup::systemd
