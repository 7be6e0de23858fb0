// Freezing, listing and signalling the processes in a container's cgroups, and removing the
// cgroups.
#include <algorithm>
#include <csignal>

#include "runtime/cgroup/cgroup.hpp"
#include "runtime/cgroup/files.hpp"
#include "runtime/cgroup/freezer.hpp"
#include "runtime/cgroup/resctrl.hpp"
#include "runtime/cgroup/systemd.hpp"
#include "runtime/cgroup/tree.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::cgroup {
namespace {

constexpr int timeout_ms = 20'000;

bool has_our_token(const Location& location) {
    return !location.directories.empty() && !location.token.empty() &&
           read_token(location.directories[0]) == location.token;
}

std::vector<pid_t> visible_processes(const Directory& directory) {
    std::vector<pid_t> pids = processes_in(directory);
    std::erase(pids, 0);
    return pids;
}

// Lists the cgroup again after opening the pidfds, so that a reused PID is never signalled.
void signal_listed(const Directory& directory, int signal) {
    constexpr size_t batch_size = 512;  // Within the usual limit on descriptors.
    const std::vector<pid_t> pids = visible_processes(directory);
    for (size_t next = 0; next < pids.size();) {
        std::vector<sys::Process> batch;
        for (; next < pids.size() && batch.size() < batch_size; ++next) {
            if (auto process = sys::Process::open(pids[next])) batch.push_back(std::move(process));
        }
        const std::vector<pid_t> members = processes_in(directory);
        for (const sys::Process& process : batch) {
            if (std::ranges::binary_search(members, process.pid())) process.signal(signal);
        }
    }
}

// Freezing keeps a process from forking a child that the list would miss.
void signal_frozen(const Directory& directory, int signal) {
    constexpr int freeze_timeout_ms = 1000;
    if (processes_in(directory).empty()) return;
    bool we_froze = false;
    const Undo thaw_again([&] {
        if (we_froze) freezer::thaw(directory);
    });
    if (freezer::is_available(directory) && !freezer::is_frozen(directory)) {
        log::attempt([&] { we_froze = freezer::freeze(directory, freeze_timeout_ms); });
    }
    signal_listed(directory, signal);
}

void kill_all(const Location& location) {
    const Directory& first = location.directories[0];
    // cgroup.kill came with Linux 5.14.
    if (!first.is_v2() || !write_if_present(first.file("cgroup.kill"), "1")) {
        signal_frozen(first, SIGKILL);
    }
    // On v1, a frozen process handles SIGKILL only once it is thawed.
    if (!first.is_v2() && first.governs("freezer")) thaw_tree(first);
}

void await_one_exit(const Directory& directory) {
    constexpr int recheck_ms = 100;
    const std::vector<pid_t> pids = visible_processes(directory);
    const sys::Process last = pids.empty() ? sys::Process() : sys::Process::open(pids.back());
    // A cgroup stays busy for a moment after its last process has left the list.
    if (!last || last.await_exit(0)) return sys::sleep_ms(1);
    last.await_exit(recheck_ms);
}

void empty_and_remove(const Location& location, const Directory& directory) {
    if (remove_cgroup(directory)) return;
    const std::int64_t deadline = sys::monotonic_ms() + timeout_ms;
    for (;;) {
        kill_all(location);
        // A container that may write to its v1 cgroups can leave some and stay in others.
        if (&directory != location.directories.data()) signal_listed(directory, SIGKILL);
        await_one_exit(directory);
        if (remove_cgroup_tree(directory)) return;
        if (sys::monotonic_ms() > deadline) {
            throw Error("the cgroup '{}' has processes that do not die", directory.path);
        }
    }
}

void remove_own(const Location& location) {
    if (!location.unit.empty()) {
        kill_all(location);
        if (systemd::await_collection(location)) return;
        systemd::stop_scope(location);
    }
    // The one with the token goes last, so that an interrupted destroy() can be repeated.
    for (size_t index = location.directories.size(); index-- > 0;) {
        empty_and_remove(location, location.directories[index]);
    }
}

}  // namespace

const Directory& Cgroup::freezer() const {
    if (location_.directories.empty() || !freezer::is_available(location_.directories[0])) {
        throw Error("the container has no cgroup with a freezer");
    }
    return location_.directories[0];
}

void Cgroup::freeze() const {
    if (!freezer::freeze(freezer(), timeout_ms)) {
        throw Error("the processes of '{}' did not all freeze", freezer().path);
    }
}

void Cgroup::thaw() const {
    if (!frozen()) return;
    freezer::thaw(freezer());
    if (freezer::has_frozen_ancestor(freezer())) {
        throw Error("a cgroup above '{}' is frozen", freezer().path);
    }
}

bool Cgroup::frozen() const {
    return !location_.directories.empty() && freezer::is_available(location_.directories[0]) &&
           freezer::is_frozen(location_.directories[0]) && has_our_token(location_);
}

std::vector<pid_t> Cgroup::pids() const {
    if (!has_our_token(location_)) return {};
    return visible_processes(location_.directories[0]);
}

void Cgroup::signal_all(int signal) const {
    if (!has_our_token(location_)) return;
    if (signal == SIGKILL) return kill_all(location_);
    signal_frozen(location_.directories[0], signal);
}

std::uint64_t Cgroup::oom_kills() const {
    const Directory* memory = location_.find("memory");
    if (memory == nullptr) return 0;
    const char* file = memory->is_v2() ? "memory.events" : "memory.oom_control";
    return keyed_number(try_read(memory->file(file)).value_or(""), "oom_kill");
}

void Cgroup::destroy() const {
    const std::vector<Directory>& directories = location_.directories;
    const std::string token = directories.empty() ? "" : read_token(directories[0]);
    if (token.empty()) {
        // Without a token no process of ours has run here, so a cgroup in use is someone else's.
        if (!location_.unit.empty() && !directories.empty()) systemd::stop_if_empty(location_);
        for (const Directory& directory : directories) {
            if (!directory.existed) remove_cgroup(directory);
        }
    } else if (token == location_.token) {
        remove_own(location_);
    }
    if (location_.resctrl) resctrl::remove(*location_.resctrl);
}

}  // namespace stockade::cgroup
