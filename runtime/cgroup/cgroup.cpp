// Making a container's cgroups and setting their limits.
#include "runtime/cgroup/cgroup.hpp"

#include <algorithm>

#include "runtime/cgroup/devices.hpp"
#include "runtime/cgroup/files.hpp"
#include "runtime/cgroup/freezer.hpp"
#include "runtime/cgroup/limits.hpp"
#include "runtime/cgroup/resctrl.hpp"
#include "runtime/cgroup/systemd.hpp"
#include "runtime/cgroup/tree.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::cgroup {
namespace {

// Sharing a cgroup would let one container pause, limit and kill the other.
void require_unused(const Directory& directory) {
    if (!processes_in(directory).empty()) {
        throw Error("linux.cgroupsPath: the cgroup '{}' is not empty", directory.path);
    }
    if (freezer::is_available(directory) && freezer::is_frozen(directory)) {
        throw Error("linux.cgroupsPath: the cgroup '{}' is frozen", directory.path);
    }
}

void apply_stage(const Location& location, const Resources& resources, bool early) {
    std::vector<Setting> settings = settings_for(resources, location);
    std::erase_if(settings, [&](const Setting& each) { return each.is_early() != early; });
    apply_settings(location, settings);
}

// systemd leaves idle mode only when it is given a weight, so it gets the one that is in force.
void add_weight_after_idle(const Location& location, const std::vector<Setting>& settings,
                           Resources& resources) {
    if (!location.on_v2_host() || std::ranges::count(settings, "cpu.idle", &Setting::file) == 0) {
        return;
    }
    const Directory& directory = location.directories[0];
    if (try_read(directory.file("cpu.idle")) != "0\n") return;
    resources.unified.emplace_back("cpu.weight",
                                   sys::read_file(FdRef::cwd(), directory.file("cpu.weight")));
}

}  // namespace

void Cgroup::make_directories(const Request& request) const {
    if (location_.directories.empty()) return;
    for (const Directory& directory : location_.directories) {
        if (!make_cgroup(directory) && location_.unit.empty()) require_unused(directory);
    }
    write_token(location_.directories[0], location_.token);
    // Engines read statistics from the controllers that have no limit, too.
    if (location_.on_v2_host() && location_.unit.empty()) {
        enable_controllers(location_.directories[0]);
    }
    apply_stage(location_, request.resources, true);
}

void Cgroup::create(const Request& request) {
    if (location_.resctrl) resctrl::create(*location_.resctrl, *request.intel_rdt);
    if (location_.unit.empty()) return make_directories(request);
    // systemd cannot make an empty scope, so the directories are made in adopt().
    for (const Directory& directory : location_.directories) require_unused(directory);
    needs_adoption_ = true;
}

void Cgroup::adopt(const Request& request, pid_t pid) {
    Request initial = request;
    auto& limit = initial.resources.pids_limit;
    if (limit >= 0) limit = std::max(*limit, processes_during_setup);
    systemd::start_scope(location_, initial, pid);
    make_directories(request);
    // On v1, systemd moves the process only in the hierarchies that it manages.
    if (!location_.on_v2_host()) move_process(location_.directories, pid);
}

void Cgroup::finish(const Request& request) const {
    const auto& limit = request.resources.pids_limit;
    if (!location_.unit.empty() && limit >= 0 && limit < processes_during_setup) {
        systemd::update_scope(location_, {.pids_limit = limit});
    }
    apply_stage(location_, request.resources, false);
    if (can_restrict_devices(location_)) {
        restrict_devices(*location_.find("devices"), device_policy(request.resources.devices));
    }
    if (request.owner && location_.on_v2_host()) delegate(location_.directories[0], *request.owner);
}

void Cgroup::update(Resources resources) const {
    for (const std::string& note : obsolete_limits(resources, location_.on_v2_host())) {
        log::warn("{}", note);
    }
    complete_update(location_, resources);
    const std::vector<Setting> settings = settings_for(resources, location_);
    require_controllers(location_, settings);

    const std::vector<Setting> before = current_values(location_, settings);
    Undo half_done([&] { apply_settings(location_, before); });
    // Write to the kernel first, since systemd accepts values that it then fails to write.
    apply_settings(location_, settings);
    if (!location_.unit.empty()) {
        add_weight_after_idle(location_, settings, resources);
        systemd::update_scope(location_, resources);
        apply_settings(location_, settings);  // systemd has just written rounded values.
    }
    half_done.commit();
}

}  // namespace stockade::cgroup
