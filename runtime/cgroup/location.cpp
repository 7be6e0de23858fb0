#include "runtime/cgroup/location.hpp"

#include <algorithm>

#include "runtime/cgroup/devices.hpp"
#include "runtime/cgroup/host.hpp"
#include "runtime/cgroup/limits.hpp"
#include "runtime/cgroup/resctrl.hpp"
#include "runtime/cgroup/systemd.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup {
namespace {

// A relative `path` starts at the caller's cgroup on v1, and at its parent on v2.
std::string directory_for(const Hierarchy& hierarchy, const std::string& path) {
    const std::string below = sys::clean_path(path);
    if (below == "/") throw Error("linux.cgroupsPath: '{}' names no cgroup of its own", path);
    if (path.starts_with('/')) return hierarchy.mount_point + below;
    const std::string own = own_directory(hierarchy);
    // A v2 cgroup with a process in it cannot give controllers to a child, so take a sibling.
    const bool beside = hierarchy.name.empty() && own != hierarchy.mount_point;
    return (beside ? sys::parent_of(own) : own) + below;
}

void place_directories(const Request& request, Location& location) {
    const std::vector<Hierarchy> hierarchies = find_hierarchies();
    if (hierarchies.empty() && request.driver != Driver::none && !request.rootless) {
        throw Error("no cgroup filesystem is mounted at {}", standard_mount);
    }
    std::string path = request.path.empty() ? request.id : request.path;
    if (request.driver == Driver::systemd) {
        const bool v2 = !hierarchies.empty() && hierarchies[0].name.empty();
        path = systemd::place_scope(request, v2, location);
    }
    for (const Hierarchy& hierarchy : hierarchies) {
        Directory directory{hierarchy.name};
        bool ours = request.driver != Driver::none;
        if (ours) directory.path = directory_for(hierarchy, path);
        if (request.driver == Driver::cgroupfs && request.rootless) {
            ours = may_create(directory.path) &&
                   (!directory.is_v2() || may_move_to(hierarchy, directory.path));
        }
        if (!ours) directory.path = own_directory(hierarchy);
        directory.existed = ours && ::access(directory.path.c_str(), F_OK) == 0;
        (ours ? location.directories : location.inherited).push_back(std::move(directory));
    }

    auto& directories = location.directories;
    auto first = std::ranges::find_if(directories, [](auto& d) { return d.governs("freezer"); });
    if (first == directories.end()) first = std::ranges::find_if(directories, &Directory::is_v2);
    if (first != directories.end()) std::iter_swap(directories.begin(), first);
}

void check_device_rules(const Request& request, Location& location) {
    const DevicePolicy policy = device_policy(request.resources.devices);
    if (policy.allows_all() || can_restrict_devices(location)) return;
    if (request.driver != Driver::none && !request.rootless && sys::is_host_root()) {
        throw Error("linux.resources.devices: this host has no devices cgroup");
    }
    if (!request.resources.devices.empty()) {
        // Engines always send device rules, and would show a warning as the container's output.
        location.notes.push_back(
            {.text = "device rules are not applied: that takes root and a cgroup", .warn = false});
    }
}

void write_directories(json::Writer& out, const std::vector<Directory>& directories) {
    out.array([&] {
        for (const Directory& each : directories) {
            out.object([&] {
                out.field("hierarchy", each.hierarchy).field("path", each.path);
                if (each.existed) out.field("existed", true);
            });
        }
    });
}

Directory read_directory(json::Node node) {
    const json::Node path = node.required("path");
    if (!path.view().starts_with('/')) path.reject("must be absolute");
    return {node["hierarchy"].string(), path.string(), node["existed"].boolean()};
}

}  // namespace

bool Directory::governs(std::string_view controller) const {
    return hierarchy.empty() || std::ranges::count(text::split(hierarchy, ','), controller) != 0;
}

std::string Directory::file(std::string_view name) const {
    return sys::join_path(path, name);
}

const Directory* Location::find(std::string_view controller) const {
    for (const Directory& directory : directories) {
        if (directory.governs(controller)) return &directory;
    }
    return nullptr;
}

std::vector<std::pair<std::string, std::string>> Location::views() const {
    std::vector<std::pair<std::string, std::string>> all;
    for (const auto* list : {&directories, &inherited}) {
        for (const Directory& each : *list) all.emplace_back(each.hierarchy, each.path);
    }
    return all;
}

void Location::write(json::Writer& out) const {
    out.object([&] {
        write_directories(out.key("directories"), directories);
        if (!inherited.empty()) write_directories(out.key("inherited"), inherited);
        out.field("token", token);
        if (!unit.empty()) out.field("unit", unit).field("userBus", user_bus);
        if (!resctrl) return;
        out.key("resctrl").object([&] {
            out.field("root", resctrl->root).field("path", resctrl->path);
            out.field("owned", resctrl->owned).field("monitor", resctrl->monitor);
        });
    });
}

Location Location::read(json::Node node) {
    Location location{.directories = node["directories"].list(read_directory),
                      .inherited = node["inherited"].list(read_directory),
                      .token = node["token"].string(),
                      .unit = node["unit"].string(),
                      .user_bus = node["userBus"].boolean()};
    if (const json::Node group = node["resctrl"]) {
        location.resctrl = {group.required("root").string(), group.required("path").string(),
                            group["owned"].boolean(), group["monitor"].string()};
    }
    return location;
}

Location locate(const Request& request) {
    Location location{.token = sys::random_hex(8)};
    place_directories(request, location);
    for (std::string& text : obsolete_limits(request.resources, location.on_v2_host())) {
        location.notes.push_back({std::move(text)});
    }
    require_controllers(location, settings_for(request.resources, location));
    check_device_rules(request, location);
    if (request.intel_rdt) {
        location.resctrl = resctrl::place(find_resctrl(), *request.intel_rdt, request.id);
    }
    return location;
}

}  // namespace stockade::cgroup
