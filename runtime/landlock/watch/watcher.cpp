#include "runtime/landlock/watch/watcher.hpp"

#include <linux/capability.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <new>

#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::landlock {
namespace {

// Shared by the watcher and its standby. The kernel writes each call straight into it, so the
// standby knows which one to answer wherever the watcher dies.
struct Progress {
    seccomp_notif call{};
    std::atomic<std::uint64_t> answered{0};
    std::atomic<bool> is_busy{false};
};

short poll_listener(FdRef listener, int timeout_ms) {
    pollfd event{listener.get(), POLLIN, 0};
    sys::check(sys::retry([&] { return ::poll(&event, 1, timeout_ms); }), "wait for a system call");
    return event.revents;
}

// The caller may have been killed meanwhile, so a failure does not matter.
void let_continue(FdRef listener, std::uint64_t id) {
    seccomp_notif_resp answer{.id = id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

// Returns when no process uses the filter any more.
template <class Examine>
void serve(FdRef listener, Progress& progress, const Examine& examine) {
    while ((poll_listener(listener, -1) & POLLIN) != 0) {
        progress.call = {};
        progress.is_busy = true;
        if (::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_RECV, &progress.call) == 0) {
            examine(progress.call);
            let_continue(listener, progress.call.id);
        } else if (errno != ENOENT && errno != EINTR) {
            throw SysError(errno, "receive a system call");
        }
        progress.is_busy = false;
        ++progress.answered;
    }
}

void record_gap(const Recorders& recorders, std::string_view cause) {
    for (const auto& recorder : recorders) completes([&] { recorder->record_gap(cause); });
}

void watch(FdRef listener, Progress& progress, const Recorders& recorders) {
    Decoder decoder;
    ContainerRoot root;
    // Tested only once the program runs: until then the process is the runtime, which is not
    // dumpable.
    std::optional<bool> has_access;
    serve(listener, progress, [&](const seccomp_notif& call) {
        if (!has_access.has_value() && decoder.follows_execve(call)) {
            has_access = may_examine(static_cast<pid_t>(call.pid));
            if (!*has_access)
                record_gap(recorders,
                           "the watcher may not read the program's memory, which takes "
                           "CAP_SYS_PTRACE here");
        }
        if (has_access == false || std::ranges::all_of(recorders, &Recorder::is_finished)) return;
        std::optional<Target> target;
        if (!completes([&] { target.emplace(static_cast<pid_t>(call.pid), root); })) {
            return decoder.note_unreadable(call);
        }
        const Decoded decoded = decoder.decode(*target, call);
        if (decoded.attempts.empty() && decoded.executed.empty()) return;
        // If the caller has been killed, another process may have its PID by now.
        if (::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id) < 0) return;
        for (const auto& recorder : recorders) {
            if (!recorder->is_finished()) completes([&] { recorder->record(*target, decoded); });
        }
    });
}

// Returns why the watcher no longer answers, or nothing if its work is done. It can hang, as in a
// FUSE filesystem whose server is in the container and is waiting for the watcher.
std::optional<std::string> await_failure(const sys::Process& watcher, FdRef listener,
                                         const Progress& progress) {
    constexpr int check_interval_ms = 10'000;
    std::optional<std::uint64_t> waiting_at;
    while (!watcher.await_exit(check_interval_ms)) {
        const std::uint64_t answered = progress.answered;
        const bool is_due = progress.is_busy || poll_listener(listener, 0) != 0;
        if (is_due && waiting_at == answered) {
            watcher.signal(SIGKILL);
            return "the watcher stopped answering";
        }
        waiting_at = is_due ? std::optional(answered) : std::nullopt;
    }
    const int status = watcher.reap();
    if (status == 0) return std::nullopt;
    return "the watcher ended with " + sys::describe_exit(status);
}

// Forks the watcher, and answers in its place if it fails. With nobody to answer, every watched
// call of the container would fail with ENOSYS.
void stand_by(FdRef listener, const Recorders& recorders, const char* name) {
    void* memory = ::mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw SysError(errno, "share memory with the watcher");
    Progress& progress = *new (memory) Progress;
    ::prctl(PR_SET_NAME, name);
    const sys::Process watcher = sys::fork_process();
    if (!watcher) return watch(listener, progress, recorders);

    ::prctl(PR_SET_NAME, "stockade-spare");
    for (const int number : {SIGHUP, SIGINT, SIGTERM}) std::signal(number, SIG_IGN);
    const auto failure = await_failure(watcher, listener, progress);
    if (!failure) return;
    // A child records the gap, since a recorder may hang as it did in the watcher.
    const sys::Process reporter = sys::fork_process();
    if (!reporter) {
        ::close(listener.get());
        return record_gap(recorders, *failure);
    }
    constexpr int patience_ms = 5000;
    if (reporter.await_exit(patience_ms)) reporter.reap();
    let_continue(listener, progress.call.id);
    Progress own;
    serve(listener, own, [](const seccomp_notif&) {});
}

// Closes all that we inherited: an engine waits for our pipes to close, and one descriptor holds
// the container's lock.
void detach(const std::vector<int>& keep) {
    sys::check(::setsid(), "start a session");
    sys::check(::chdir("/"), "enter '/'");
    const int null = sys::open_at(FdRef::cwd(), "/dev/null", O_RDWR).release();
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
        sys::check(::dup2(null, stream), "redirect descriptor {}", stream);
    }
    sys::close_descriptors(STDERR_FILENO + 1, keep);
    sys::reset_signals();
    for (const int number : {SIGXFSZ, SIGPIPE}) std::signal(number, SIG_IGN);
    // The log keeps a descriptor for each rule on a file.
    if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        ::setrlimit(RLIMIT_NOFILE, &limit);
    }
}

// Reading the container's memory and looking its paths up is all that needs privilege.
void drop_privileges() {
    const sys::CapabilityMask kept =
        sys::current_capabilities().permitted &
        (sys::capability_bit(CAP_SYS_PTRACE) | sys::capability_bit(CAP_DAC_READ_SEARCH));
    sys::set_capabilities({.effective = kept, .permitted = kept});
    sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
}

// Forks a second time, so that the watcher is not a child that the runtime would wait for.
void launch(FdRef listener, const Recorders& recorders, const char* name, FdRef channel) {
    std::vector<int> keep{listener.get(), channel.get()};
    for (const auto& recorder : recorders) keep.push_back(recorder->descriptor().get());
    detach(keep);
    drop_privileges();
    // From Linux 6.6 this keeps the watcher on the caller's CPU; before, it fails harmlessly.
    constexpr unsigned long set_flags = SECCOMP_IOW(4, std::uint64_t);
    constexpr unsigned long synchronous_wake_up = 1;
    ::ioctl(listener.get(), set_flags, synchronous_wake_up);
    if (sys::fork_process()) return;
    ::close(channel.get());
    try {
        stand_by(listener, recorders, name);
    } catch (const std::exception&) {
        ::_exit(1);
    }
    ::_exit(0);
}

}  // namespace

void start_watcher(FdRef listener, const Recorders& recorders, const char* name) {
    sys::ChildTask launcher([&](FdRef channel) {
        launch(listener, recorders, name, channel);
        return sys::ChildTask::Result();
    });
    in_context("start the Landlock watcher", [&] { launcher.finish(); });
}

}  // namespace stockade::landlock
