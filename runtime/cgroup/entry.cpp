// Putting a process into a container's cgroups.
#include <algorithm>

#include "runtime/cgroup/cgroup.hpp"
#include "runtime/cgroup/files.hpp"
#include "runtime/cgroup/host.hpp"
#include "runtime/cgroup/limits.hpp"
#include "runtime/cgroup/resctrl.hpp"
#include "runtime/cgroup/systemd.hpp"
#include "runtime/cgroup/tree.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup {
namespace {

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

}  // namespace

void Entry::join() const {
    for (const auto& [path, file] : task_files_) {
        sys::check(::write(file.get(), "0", 1), "join the cgroup '{}'", path);
    }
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

}  // namespace stockade::cgroup
