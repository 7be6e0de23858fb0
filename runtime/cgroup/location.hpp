// Where a container's cgroups are. It is decided, and saved, before any of them is made.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/cgroup/resources.hpp"

namespace stockade::json {
class Node;
class Writer;
}  // namespace stockade::json

namespace stockade::cgroup {

enum class Driver { cgroupfs, systemd, none };

struct Request {
    Driver driver = Driver::cgroupfs;
    std::string id;
    std::string path;       // linux.cgroupsPath
    bool rootless = false;  // Skip the cgroups that we have no right to make.
    Resources resources;
    std::optional<IntelRdt> intel_rdt;
    std::vector<std::pair<std::string, std::string>> annotations;
    std::optional<uid_t> owner;  // The host's user to delegate a v2 cgroup to.
};

// A cgroup in one hierarchy.
struct Directory {
    std::string hierarchy;  // "cpu,cpuacct", "systemd", "unified"; empty on a v2 host.
    std::string path;
    bool existed = false;  // It was there before the container, so a refused create leaves it.

    bool is_v2() const { return hierarchy.empty() || hierarchy == "unified"; }
    // Whether the limits of a controller, by its v1 name, are set here.
    bool governs(std::string_view controller) const;
    std::string file(std::string_view name) const;
};

// A group of the resctrl filesystem.
struct ResctrlGroup {
    std::string root;
    std::string path;
    bool owned = false;   // Made for this container alone, and removed with it.
    std::string monitor;  // Its monitoring group, if it has one.
};

struct Location {
    // The container's own cgroups. The first is used to freeze and list processes, and has the
    // token.
    std::vector<Directory> directories;
    // The caller's cgroups, in the hierarchies where the container gets none. They are never
    // changed.
    std::vector<Directory> inherited;
    // Another container may reuse the path once this one has stopped. So this random token is
    // stored in an xattr of the cgroup, and nothing is killed in a cgroup that lacks it.
    std::string token;
    std::string unit;  // The systemd scope, if systemd is the driver.
    bool user_bus = false;
    std::optional<ResctrlGroup> resctrl;
    // What was requested but not applied, for the report. It is not saved.
    struct Note {
        std::string text;
        bool warn = true;
    };
    std::vector<Note> notes;

    bool on_v2_host() const { return !directories.empty() && directories[0].hierarchy.empty(); }
    // Null if the container has no cgroup for that controller.
    const Directory* find(std::string_view controller) const;
    // Hierarchy and directory of each cgroup that the container's processes are in.
    std::vector<std::pair<std::string, std::string>> views() const;

    void write(json::Writer& out) const;
    static Location read(json::Node node);
};

// Makes nothing. Throws if the request cannot be met on this host.
Location locate(const Request& request);

}  // namespace stockade::cgroup
