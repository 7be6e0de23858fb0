// The file "frozen" is not empty while a Freeze may be in force, and its command holds the lock.
#include "oci/state/freeze.hpp"

#include <sys/file.h>

#include <algorithm>
#include <csignal>

#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/procfs.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

constexpr const char* mark_file = "frozen";
constexpr int patience_ms = 10'000;

bool has_cgroup(const Container& container) {
    return !container.record().cgroup.directories.empty();
}

// 0 if the process is gone, or not ours to look at.
ino_t mount_namespace_of(std::string_view process) {
    struct stat status{};
    return ::stat(fmt::format("/proc/{}/ns/mnt", process).c_str(), &status) == 0 ? status.st_ino
                                                                                 : 0;
}

// Whether the process can still run code. One in uninterruptible sleep counts as stopped, since it
// handles SIGSTOP as soon as it wakes.
bool is_awake(pid_t pid) {
    try {
        const std::string status =
            sys::read_file(FdRef::cwd(), fmt::format("/proc/{}/status", pid));
        const std::string_view state = text::value_after(status, "State:").value_or("");
        return state.starts_with('R') || state.starts_with('S');
    } catch (const SysError&) {
        return false;
    }
}

void stop_processes(const Container& container) {
    const std::int64_t deadline = sys::monotonic_ms() + patience_ms;
    for (std::vector<pid_t> stopped;;) {
        const std::vector<pid_t> pids = processes_of(container);
        if (pids == stopped && std::ranges::none_of(pids, is_awake)) return;
        if (sys::monotonic_ms() > deadline) throw Error("the container's processes do not stop");
        for (const pid_t pid : pids) ::kill(pid, SIGSTOP);
        stopped = pids;
        sys::sleep_ms(1);
    }
}

bool thaw_marked(const Container& container, FdRef mark) {
    if (sys::status_of(mark).st_size == 0) return false;
    if (has_cgroup(container)) {
        container.cgroup().thaw();
    } else {
        continue_processes(container);
    }
    sys::check(::ftruncate(mark.get(), 0), "record the thaw");
    return true;
}

// The thawing process gets the lock, and thaws, when the command unlocks the file or dies.
[[noreturn]] void thaw_when_unlocked(const Container& container, FdRef mark) {
    ::setsid();
    const int keep[] = {mark.get()};
    sys::close_descriptors(STDIN_FILENO, keep);
    sys::retry([&] { return ::flock(mark.get(), LOCK_SH); });
    try {
        thaw_marked(container, mark);
    } catch (const std::exception&) {
        ::_exit(1);
    }
    ::_exit(0);
}

}  // namespace

Fd lock_freezer(const Container& container) {
    // Any file that always exists will do, and making one could fail on a full disk.
    Fd lock = sys::open_if_exists(container.folder().fd(), file::config, O_RDONLY);
    if (lock) sys::lock(lock);
    return lock;
}

Freeze::Freeze(const Container& container) : container_(container) {
    const Fd lock = lock_freezer(container);
    if (container.status() == Status::paused) return;
    mark_ = sys::open_at(container.folder().fd(), mark_file, O_RDWR | O_CREAT, 0600);
    sys::lock(mark_);
    Undo give_up([&] { release(); });
    const Fd thawers_mark = sys::open_at(container.folder().fd(), mark_file, O_RDWR);
    thawer_ = sys::fork_process();
    if (!thawer_) thaw_when_unlocked(container, thawers_mark);
    sys::check(::ftruncate(mark_.get(), 1), "record the freeze");
    if (has_cgroup(container)) {
        container.cgroup().freeze();
    } else {
        stop_processes(container);
    }
    give_up.commit();
}

Freeze::~Freeze() {
    if (mark_) log::attempt([this] { release(); });
}

void Freeze::release() {
    thaw_marked(container_, mark_);
    ::flock(mark_.get(), LOCK_UN);
    if (thawer_) thawer_.reap();
}

bool thaw_if_abandoned(const Container& container) {
    // A caller with read-only access cannot open the file, and could not thaw the container anyway.
    const Fd mark(::openat(container.folder().fd().get(), mark_file, O_RDWR | O_CLOEXEC));
    return mark && ::flock(mark.get(), LOCK_SH | LOCK_NB) == 0 && thaw_marked(container, mark);
}

void thaw_all_abandoned(const std::string& root) {
    for (const std::string& id : Folder::list(root)) {
        const auto mark =
            sys::status_at(FdRef::cwd(), fmt::format("{}/{}/{}", root, id, mark_file));
        if (!mark || mark->st_size == 0) continue;
        log::attempt([&] { thaw_if_abandoned(Container::open(root, id, Access::look)); });
    }
}

std::vector<pid_t> processes_of(const Container& container) {
    if (has_cgroup(container)) return container.cgroup().pids();
    const sys::Process init = container.init();
    if (!init) return {};
    const Fd proc = sys::open_procfs();
    const ino_t theirs = mount_namespace_of(sys::live_thread(proc, init.pid()));
    if (theirs == 0 || theirs == mount_namespace_of("self")) {
        throw Error(
            "the container has neither a cgroup nor a mount namespace to tell its processes");
    }
    std::vector<pid_t> pids;
    for (const std::string& name :
         sys::list_directory(sys::open_directory(FdRef::cwd(), "/proc"))) {
        const auto pid = text::to_integer<pid_t>(name);
        if (pid && mount_namespace_of(sys::live_thread(proc, *pid)) == theirs) pids.push_back(*pid);
    }
    std::ranges::sort(pids);
    return pids;
}

// Children first, as far as PIDs tell, so that no shell finds its jobs stopped.
void continue_processes(const Container& container) {
    const std::vector<pid_t> pids = processes_of(container);
    std::for_each(pids.rbegin(), pids.rend(), [](pid_t pid) { ::kill(pid, SIGCONT); });
}

}  // namespace stockade::oci
