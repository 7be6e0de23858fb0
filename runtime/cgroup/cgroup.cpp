// Making a container's cgroups, entering them and setting their limits.
#include "runtime/cgroup/cgroup.hpp"

#include <algorithm>

#include "runtime/cgroup/devices.hpp"
#include "runtime/cgroup/files.hpp"
#include "runtime/cgroup/freezer.hpp"
#include "runtime/cgroup/host.hpp"
#include "runtime/cgroup/limits.hpp"
#include "runtime/cgroup/resctrl.hpp"
#include "runtime/cgroup/systemd.hpp"
#include "runtime/cgroup/tree.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::cgroup {
namespace {

// The set-up child is in the cgroup too, until it has forked init.
constexpr std::int64_t processes_during_setup = 2;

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

// Resolves the values of --cgroup, each "PATH" or "CONTROLLER[,CONTROLLER]:PATH", to directories.
std::vector<Directory> choose_subgroups(const Location& location,
                                        const std::vector<std::string>& choices) {
    std::vector<Directory> chosen = location.directories;
    for (const std::string& choice : choices) {
        if (chosen.empty()) throw Error("--cgroup: the container has no cgroup");
        const size_t colon = choice.find(':');
        const std::string path = choice.substr(colon + 1);
        if (std::ranges::count(text::split(path, '/'), "..") != 0) {
            throw Error("--cgroup: '{}' is not below the container's cgroup", path);
        }
        const auto descend = [&](size_t index) {
            chosen[index].path = sys::clean_path(location.directories[index].file(path));
            if (!sys::status_at(FdRef::cwd(), chosen[index].path)) {
                throw Error("--cgroup: the container has no sub-cgroup '{}'", path);
            }
        };
        if (colon == std::string::npos) {
            if (choices.size() > 1) throw Error("--cgroup: '{}' lacks its CONTROLLER:", choice);
            for (size_t index = 0; index < chosen.size(); ++index) descend(index);
            continue;
        }
        if (location.on_v2_host()) throw Error("--cgroup: cgroup v2 takes a path alone");
        for (const auto controller : text::split(std::string_view(choice).substr(0, colon), ',')) {
            const Directory* directory = location.find(controller);
            if (directory == nullptr) throw Error("--cgroup: unknown controller '{}'", controller);
            descend(directory - location.directories.data());
        }
    }
    return chosen;
}

// A v2 cgroup that enables controllers for its children cannot contain processes. systemd in a
// container does that, so a new process goes to the sub-cgroup that init is in.
void follow_init(Directory& v2, pid_t init) {
    if (text::trim(try_read(v2.file("cgroup.subtree_control")).value_or("")).empty()) return;
    const std::string membership =
        sys::read_file(FdRef::cwd(), fmt::format("/proc/{}/cgroup", init));
    std::string path = sys::clean_path(standard_mount + unified_path(membership));
    if (sys::is_within(path, v2.path)) v2.path = std::move(path);
}

void move_process(const std::vector<Directory>& directories, pid_t pid) {
    for (const Directory& directory : directories) {
        sys::write_control(FdRef::cwd(), directory.file("cgroup.procs"), std::to_string(pid));
    }
}

// Whether the cgroup and its ancestors allow the processes that entering it takes.
bool has_room_for_setup(const Directory& pids) {
    const auto number = [](const std::optional<std::string>& content) {
        return text::to_integer<std::int64_t>(text::trim(content.value_or("")));
    };
    for (std::string path = pids.path;; path = sys::parent_of(path)) {
        const auto max = try_read(sys::join_path(path, "pids.max"));
        if (const auto limit = number(max)) {
            const auto current = number(try_read(sys::join_path(path, "pids.current")));
            if (current > *limit - processes_during_setup) return false;
        }
        // On v1 only the root lacks the file. On v2 so does a cgroup without the controller.
        if (path == standard_mount || path == "/" || (!max && !pids.is_v2())) return true;
    }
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

void Entry::join() const {
    for (const auto& [path, file] : task_files_) {
        sys::check(::write(file.get(), "0", 1), "join the cgroup '{}'", path);
    }
}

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

Entry Cgroup::entry(const std::vector<std::string>& subgroups, pid_t init) {
    if (needs_adoption_) return {};
    std::vector<Directory> targets = choose_subgroups(location_, subgroups);
    if (location_.on_v2_host()) {
        if (init != 0 && subgroups.empty()) follow_init(targets[0], init);
        // We cannot move a process from a login session into the subtree of the user's systemd.
        if (location_.user_bus && !may_move_to(find_hierarchies().at(0), targets[0].path)) {
            attach_below_ = targets[0].path.substr(location_.directories[0].path.size());
        }
    }
    // pids.max limits a fork but not a move, so a nearly full container can still be entered.
    const auto is_full = [](const Directory& each) {
        return each.governs("pids") && !has_room_for_setup(each);
    };
    if (init != 0 && std::ranges::any_of(targets, is_full)) {
        join_after_fork_ = std::move(targets);
        return {};
    }
    needs_adoption_ = attach_below_.has_value();
    if (needs_adoption_) return {};
    Entry entry;
    for (const Directory& target : targets) {
        if (target.is_v2()) {
            entry.unified_ = sys::open_at(FdRef::cwd(), target.path, O_PATH | O_DIRECTORY);
        } else {
            entry.task_files_.emplace_back(
                target.path, sys::open_at(FdRef::cwd(), target.file("tasks"), O_WRONLY));
        }
    }
    return entry;
}

void Cgroup::attach(pid_t pid) const {
    systemd::attach(location_, attach_below_.value_or(""), pid);
}

void Cgroup::add_forked(pid_t pid) const {
    if (!attach_below_) {
        move_process(join_after_fork_, pid);
    } else if (!join_after_fork_.empty()) {
        attach(pid);
    }
    if (location_.resctrl) resctrl::add(*location_.resctrl, pid);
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
