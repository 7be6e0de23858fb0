#include "runtime/cgroup/systemd.hpp"

#include <algorithm>
#include <cctype>
#include <memory>

#include "runtime/cgroup/systemd_link.hpp"
#include "runtime/cgroup/tree.hpp"
#include "runtime/cgroup/unit_properties.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup::systemd {
namespace {

bool is_unit_character(char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_' || c == '.';
}

std::string escape_for_unit(std::string_view name) {
    std::string escaped;
    for (const char c : name) {
        escaped += is_unit_character(c) ? std::string(1, c)
                                        : fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
    return escaped;
}

// systemd puts "_" before a name that could be mistaken for a control file.
std::string directory_name(const std::string& unit) {
    constexpr std::string_view controllers[] = {"cpu",   "cpuacct", "cpuset",  "io",
                                                "blkio", "memory",  "devices", "pids"};
    const std::string stem = unit.substr(0, unit.rfind('.'));
    const bool clashes = unit.starts_with('_') || unit.starts_with('.') ||
                         unit.starts_with("cgroup.") || std::ranges::count(controllers, stem) != 0;
    return clashes ? "/_" + unit : "/" + unit;
}

// "a-b.slice" lies in "a.slice".
std::string slice_path(const std::string& slice) {
    constexpr std::string_view suffix = ".slice";
    if (slice == "-.slice") return {};
    const auto invalid = [&] { return Error("linux.cgroupsPath: '{}' is not a slice", slice); };
    const auto is_valid = [](char c) { return is_unit_character(c) || c == '\\'; };
    if (!slice.ends_with(suffix) || !std::ranges::all_of(slice, is_valid)) throw invalid();
    std::string path;
    std::string name;
    const std::string stem = slice.substr(0, slice.size() - suffix.size());
    for (const std::string_view part : text::split(stem, '-')) {
        if (part.empty()) throw invalid();
        name += part;
        path += directory_name(name + std::string(suffix));
        name += '-';
    }
    return path;
}

// Root in a user namespace is either a user under rootless Podman, who has a session bus, or the
// root of a system container, who has none.
bool wants_user_bus(const Request& request) {
    return request.rootless && (::geteuid() != 0 || !sys::environment("XDG_RUNTIME_DIR").empty() ||
                                !sys::environment("DBUS_SESSION_BUS_ADDRESS").empty());
}

// place_scope() opens a link for each scope, so that the companion loads and connects while the
// container is being planned. It waits here for start_scope(). Any link will do for any scope,
// since one command uses one bus.
std::vector<std::unique_ptr<Link>>& early_links() {
    static std::vector<std::unique_ptr<Link>> links;
    return links;
}

std::unique_ptr<Link> take_link(const Location& location) {
    if (early_links().empty()) return std::make_unique<Link>(location.user_bus);
    std::unique_ptr<Link> link = std::move(early_links().back());
    early_links().pop_back();
    return link;
}

std::vector<std::string> request_of(const char* verb, const std::string& unit,
                                    const std::vector<Property>& properties) {
    std::vector<std::string> words{verb, unit};
    for (const Property& property : properties) {
        words.push_back(property.name);
        words.push_back(property.value.signature);
        words.insert(words.end(), property.value.words.begin(), property.value.words.end());
    }
    return words;
}

// systemd refuses a whole request for one property that it does not know, and distributions
// backport properties, so its version does not tell. The newest are dropped one at a time.
void call_with_fallback(const Location& location, const char* verb,
                        std::vector<Property> properties) {
    const std::unique_ptr<Link> link = take_link(location);
    for (;;) {
        try {
            link->call(request_of(verb, location.unit, properties));
            return;
        } catch (const Refusal& error) {
            const auto newest = std::ranges::max_element(properties, {}, &Property::since_version);
            if (newest == properties.end() || newest->since_version == 0) throw;
            log::warn("the property {} needs systemd {}, so a reload may undo its setting ({})",
                      newest->name, newest->since_version, error.what());
            properties.erase(newest);
        }
    }
}

}  // namespace

ScopeName scope_name(const std::string& cgroups_path, const std::string& id, bool user_bus) {
    const std::string path = cgroups_path.empty() ? ":stockade:" + id : cgroups_path;
    const auto parts = text::split(path, ':');
    if (parts.size() != 3 || parts[2].empty()) {
        throw Error("linux.cgroupsPath: systemd takes the form SLICE:PREFIX:NAME, not '{}'", path);
    }
    ScopeName name{.slice = std::string(parts[0])};
    if (name.slice.empty()) name.slice = user_bus ? "user.slice" : "system.slice";
    name.unit = fmt::format("{}-{}.scope", escape_for_unit(parts[1]), escape_for_unit(parts[2]));
    name.path = slice_path(name.slice) + directory_name(name.unit);
    return name;
}

std::string place_scope(const Request& request, bool v2, Location& location) {
    location.user_bus = wants_user_bus(request);
    const ScopeName name = scope_name(request.path, request.id, location.user_bus);
    location.unit = name.unit;
    annotated_properties(request.annotations);  // Throws before anything is made.
    if (!sys::status_at(FdRef::cwd(), "/run/systemd/system")) {
        throw Error("the systemd cgroup driver was chosen, but systemd does not run this host");
    }
    if (location.user_bus && !v2) {
        throw Error("without root, the systemd cgroup driver needs a cgroup v2 host");
    }
    Link& link = *early_links().emplace_back(std::make_unique<Link>(location.user_bus));
    return location.user_bus ? link.call({"cgroup"}) + name.path : name.path;
}

void start_scope(const Location& location, const Request& request, pid_t pid) {
    const bool v2 = location.on_v2_host();
    std::vector<Property> properties{
        {"Description", {"s", {"Stockade container " + request.id}}},
        {"Slice", {"s", {scope_name(request.path, request.id, location.user_bus).slice}}},
        {"PIDs", {"au", {"1", std::to_string(pid)}}},
        {"Delegate", {"b", {"true"}}},
        {"DefaultDependencies", {"b", {"false"}}},
        // A scope that failed, as by running out of memory, would otherwise keep its name.
        {"CollectMode", {"s", {"inactive-or-failed"}}}};
    for (const char* name : {"Memory", "CPU", "Tasks", v2 ? "IO" : "BlockIO"}) {
        properties.push_back({fmt::format("{}Accounting", name), {"b", {"true"}}});
    }
    const auto append = [&](const std::vector<Property>& more) {
        properties.insert(properties.end(), more.begin(), more.end());
    };
    append(annotated_properties(request.annotations));
    append(limit_properties(request.resources, v2));
    // On v2 systemd leaves our filter alone. On v1 it rewrites the list at each reload.
    if (!v2) append(device_properties(request.resources.devices));
    call_with_fallback(location, "start", std::move(properties));

    const Directory* managed = location.find("systemd");
    if (managed != nullptr && !std::ranges::binary_search(processes_in(*managed), pid)) {
        throw Error("systemd: {} did not appear at '{}'", location.unit, managed->path);
    }
}

void update_scope(const Location& location, const Resources& resources) {
    std::vector<Property> properties = limit_properties(resources, location.on_v2_host());
    if (std::erase_if(properties, [](const Property& each) { return each.name == "OOMPolicy"; }) !=
        0) {
        log::warn(
            "systemd cannot change a running scope's OOMPolicy, so a reload may undo "
            "memory.oom.group");
    }
    if (!properties.empty()) call_with_fallback(location, "set", std::move(properties));
}

void attach(const Location& location, const std::string& subgroup, pid_t pid) {
    Link(location.user_bus).call({"attach", location.unit, subgroup, std::to_string(pid)});
}

void stop_scope(const Location& location) {
    Link(location.user_bus).call({"stop", location.unit});
}

bool await_collection(const Location& location) {
    constexpr int timeout_ms = 1000;
    // On v1 systemd may never learn that a scope is empty. And a user's systemd cannot remove the
    // sub-cgroups that other ids of a user namespace have made.
    if (!location.on_v2_host() || has_subgroups(location.directories[0])) return false;
    const Directory& directory = location.directories[0];
    const std::string events = directory.file("cgroup.events");
    const std::int64_t start = sys::monotonic_ms();
    for (std::int64_t waited = 0; waited < timeout_ms; waited = sys::monotonic_ms() - start) {
        // systemd watches this file, but the kernel reports a change of it at most every 10 ms.
        // A new modification time is reported at once.
        constexpr timespec modified_now[] = {{0, UTIME_OMIT}, {0, UTIME_NOW}};
        ::utimensat(AT_FDCWD, events.c_str(), modified_now, 0);
        sys::sleep_ms(1 + static_cast<int>(waited / 4));
        if (read_token(directory) != location.token) return true;
    }
    return false;
}

void stop_if_empty(const Location& location) {
    const Directory* managed = location.find("systemd");
    if (managed != nullptr && !managed->existed && sys::status_at(FdRef::cwd(), managed->path) &&
        processes_in(*managed).empty()) {
        stop_scope(location);
    }
}

}  // namespace stockade::cgroup::systemd
