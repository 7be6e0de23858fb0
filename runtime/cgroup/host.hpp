// The cgroup hierarchies of this host, and the caller's place and rights in them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stockade::cgroup {

inline constexpr const char* standard_mount = "/sys/fs/cgroup";

struct Hierarchy {
    std::string name;  // As in Directory.
    std::string mount_point;
    std::string own_path;  // The caller's cgroup, as procfs names it.
};

// Whether the host has only cgroup v2. A hybrid host sets its limits through v1.
bool is_v2_host();

// The mount table is slow to read on a busy host, so this reads it only if a hierarchy is not
// mounted in its usual place.
std::vector<Hierarchy> find_hierarchies();

// The directory of the caller's cgroup, or the mount point if the mount does not show that cgroup.
std::string own_directory(const Hierarchy& hierarchy);

// The v2 cgroup that the text of a /proc/PID/cgroup names.
std::string unified_path(std::string_view membership);

// Whether we may make the directory, or use it if it exists.
bool may_create(std::string path);
// Whether we may move a child of ours to that directory of a v2 hierarchy.
bool may_move_to(const Hierarchy& hierarchy, const std::string& path);

// Where resctrl is mounted. Throws if it is not.
std::string find_resctrl();

}  // namespace stockade::cgroup
