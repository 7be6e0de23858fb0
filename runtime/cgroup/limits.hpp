// Resources as writes to cgroup files: what to write (limits.cpp), and writing it (apply.cpp).
#pragma once

#include "runtime/cgroup/location.hpp"

namespace stockade::cgroup {

struct Setting {
    std::string field;  // Below linux.resources, for errors.
    std::string file;
    std::string value;
    // Tried if the kernel lacks `file`.
    std::string other_file;
    std::string other_value;
    bool optional = false;  // Nothing is lost if the kernel has neither.

    std::string controller() const { return file.substr(0, file.find('.')); }
    // Whether it must be in force before the first process enters: a small memory limit cannot
    // be set later, and the others decide whether and where the process may run.
    bool is_early() const;
};

// These two are pure. Zero stands for "not set" wherever engines send it so.
std::vector<Setting> v1_settings(const Resources& resources);
std::vector<Setting> v2_settings(const Resources& resources);
std::vector<Setting> settings_for(const Resources& resources, const Location& location);

// A line for each limit that is asked for but that kernels no longer enforce.
std::vector<std::string> obsolete_limits(const Resources& resources, bool v2);

// Throws if the container has no cgroup for one of the settings.
void require_controllers(const Location& location, const std::vector<Setting>& settings);

void apply_settings(const Location& location, const std::vector<Setting>& settings);

// Settings that bring back the present values of the files that `settings` would change.
std::vector<Setting> present_values(const Location& location, const std::vector<Setting>& settings);

// Adds to a partial update the present values that its conversion depends on, and refuses it
// if it asks for a check of the memory in use and fails that.
void complete_update(const Location& location, Resources& resources);

}  // namespace stockade::cgroup
