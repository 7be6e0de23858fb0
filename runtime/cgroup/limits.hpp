// Resources as writes to cgroup files: what to write (limits.cpp), and writing it (apply.cpp).
#pragma once

#include "runtime/cgroup/location.hpp"

namespace stockade::cgroup {

// The set-up child is in the cgroup too, until it has forked init.
inline constexpr std::int64_t processes_during_setup = 2;

struct Setting {
    std::string field;  // Below linux.resources, for errors.
    std::string file;
    std::string value;
    // Tried if the kernel lacks `file`.
    std::string other_file;
    std::string other_value;
    bool optional = false;  // It is no error if the kernel has neither file.

    std::string controller() const { return file.substr(0, file.find('.')); }
    // Whether it must be in force before the first process enters: a small memory limit cannot
    // be set later, and the others decide whether and where the process may run.
    bool is_early() const;
};

// These two do no I/O. Zero means "not set" in every field where engines use it that way.
std::vector<Setting> v1_settings(const Resources& resources);
std::vector<Setting> v2_settings(const Resources& resources);
std::vector<Setting> settings_for(const Resources& resources, const Location& location);

// Whether the settings leave cpu.idle switched on.
bool makes_idle(const std::vector<Setting>& settings);

// A line for each limit that is asked for but that kernels no longer enforce.
std::vector<std::string> obsolete_limits(const Resources& resources, bool v2);

// Throws if the container has no cgroup for one of the settings.
void require_controllers(const Location& location, const std::vector<Setting>& settings);

void apply_settings(const Location& location, const std::vector<Setting>& settings);

// Settings that bring back the present values of the files that `settings` would change.
std::vector<Setting> current_values(const Location& location, const std::vector<Setting>& settings);

// Completes a partial update with the current values that its conversion needs. With
// checkBeforeUpdate, throws if the new memory limit is below the current usage.
void complete_update(const Location& location, Resources& resources);

}  // namespace stockade::cgroup
