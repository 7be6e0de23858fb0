#include "runtime/cgroup/host.hpp"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/mount_table.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup {
namespace {

bool is_filesystem(const std::string& path, long magic) {
    struct statfs status{};
    if (::statfs(path.c_str(), &status) == 0) return status.f_type == magic;
    if (errno == ENOENT) return false;
    throw SysError(errno, "examine '{}'", path);
}

// Nothing if there is no such file.
std::optional<bool> is_writable(const std::string& path) {
    if (::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0) return true;
    if (errno == EACCES || errno == EPERM || errno == EROFS) return false;
    if (errno == ENOENT) return std::nullopt;
    throw SysError(errno, "examine '{}'", path);
}

// A v1 hierarchy is usually mounted in a folder that is named after all its controllers. Some hosts
// have only a folder or link that is named after the first.
std::string usual_mount_point(std::string_view name) {
    std::string path = sys::join_path(standard_mount, name);
    if (is_filesystem(path, CGROUP_SUPER_MAGIC)) return path;
    if (name.find(',') == std::string_view::npos) return {};
    path = sys::join_path(standard_mount, name.substr(0, name.find(',')));
    return is_filesystem(path, CGROUP_SUPER_MAGIC) ? sys::real_path(path) : "";
}

void find_unusual_mount_points(std::vector<Hierarchy>& hierarchies) {
    for (const sys::MountInfo& mount : sys::read_mount_table()) {
        if (mount.type != "cgroup") continue;
        const auto options = text::split(mount.super_options, ',');
        for (Hierarchy& hierarchy : hierarchies) {
            const std::string_view controller = text::split(hierarchy.name, ',').front();
            if (hierarchy.mount_point.empty() && std::ranges::count(options, controller) != 0 &&
                is_filesystem(mount.mount_point, CGROUP_SUPER_MAGIC)) {
                hierarchy.mount_point = mount.mount_point;
            }
        }
    }
}

}  // namespace

std::string unified_path(std::string_view membership) {
    return std::string(text::value_after(membership, "0::").value_or("/"));
}

bool is_v2_host() {
    return is_filesystem(standard_mount, CGROUP2_SUPER_MAGIC);
}

std::vector<Hierarchy> find_hierarchies() {
    const std::string membership =
        sys::read_file_if_exists(FdRef::cwd(), "/proc/self/cgroup").value_or("");
    if (is_v2_host()) return {{"", standard_mount, unified_path(membership)}};

    std::vector<Hierarchy> hierarchies;
    for (std::string_view line : text::words(membership, "\n")) {
        line.remove_prefix(line.find(':') + 1);
        std::string_view name = line.substr(0, line.find(':'));
        const std::string own_path(line.substr(name.size() + 1));
        if (name.empty()) {
            const std::string path = sys::join_path(standard_mount, "unified");
            if (is_filesystem(path, CGROUP2_SUPER_MAGIC)) {
                hierarchies.push_back({"unified", path, own_path});
            }
            continue;
        }
        const bool has_controller = !name.starts_with("name=");
        if (!has_controller) name.remove_prefix(name.find('=') + 1);
        const std::string path = usual_mount_point(name);
        if (!path.empty() || has_controller) {
            hierarchies.push_back({std::string(name), path, own_path});
        }
    }
    const auto is_missing = [](const Hierarchy& each) { return each.mount_point.empty(); };
    if (std::ranges::any_of(hierarchies, is_missing)) find_unusual_mount_points(hierarchies);
    std::erase_if(hierarchies, is_missing);
    return hierarchies;
}

std::string own_directory(const Hierarchy& hierarchy) {
    // Inside a container the mount may show only a subtree, and so lack the path's first parts.
    std::string_view rest = hierarchy.own_path;
    if (rest.starts_with("/..")) return hierarchy.mount_point;
    while (rest.size() > 1) {
        std::string path = hierarchy.mount_point + std::string(rest);
        if (sys::status_at(FdRef::cwd(), path)) return path;
        rest.remove_prefix(std::min(rest.find('/', 1), rest.size()));
    }
    return hierarchy.mount_point;
}

bool may_create(std::string path) {
    for (;; path = sys::parent_of(path)) {
        if (const auto writable = is_writable(path)) return *writable;
    }
}

bool may_move_to(const Hierarchy& hierarchy, const std::string& path) {
    // The kernel requires write access to the common ancestor of the old and the new cgroup.
    std::string ancestor = own_directory(hierarchy);
    while (!sys::is_within(path, ancestor)) ancestor = sys::parent_of(ancestor);
    return is_writable(sys::join_path(ancestor, "cgroup.procs")).value_or(false);
}

std::string find_resctrl() {
    constexpr const char* usual = "/sys/fs/resctrl";
    if (is_filesystem(usual, RDTGROUP_SUPER_MAGIC)) return usual;
    for (const sys::MountInfo& mount : sys::read_mount_table()) {
        if (mount.type == "resctrl") return mount.mount_point;
    }
    throw Error("linux.intelRdt: no resctrl filesystem is mounted");
}

}  // namespace stockade::cgroup
