#include "runtime/landlock/learn/watcher.hpp"

#include <linux/capability.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include <csignal>

#include "runtime/landlock/filters.hpp"
#include "runtime/landlock/learn/observer.hpp"
#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::landlock {
namespace {

// Writes each use once. The watchers of a container's execs share the file and its limit.
class Recorder {
public:
    Recorder(FdRef file, std::uint64_t max_bytes) : file_(file), max_bytes_(max_bytes) {}

    bool is_full() const { return full_; }
    bool knows(const Use& use) const { return written_.contains(use); }

    void add(const std::vector<Use>& uses) {
        std::string lines;
        for (const Use& use : uses) {
            if (written_.insert(use).second) lines += journal_line(use);
        }
        const std::string last_line = journal_line({.kind = Use::Kind::overflow});
        const std::uint64_t size = sys::status_of(file_).st_size;
        full_ = size + lines.size() + last_line.size() > max_bytes_;
        if (full_) lines = size + last_line.size() <= max_bytes_ ? last_line : "";
        // A full disk ends the journal, but must not stop the container.
        if (::write(file_.get(), lines.data(), lines.size()) != std::ssize(lines)) full_ = true;
    }

private:
    FdRef file_;
    std::uint64_t max_bytes_;
    std::set<Use> written_;
    bool full_ = false;
};

bool await_call(FdRef listener) {
    pollfd event{listener.get(), POLLIN, 0};
    sys::check(sys::retry([&] { return ::poll(&event, 1, -1); }), "wait for a system call");
    return (event.revents & POLLIN) != 0;
}

void serve(FdRef listener, Recorder recorder) {
    // From Linux 6.6 this keeps the watcher on the caller's CPU; before, it fails harmlessly.
    constexpr unsigned long set_flags = SECCOMP_IOW(4, std::uint64_t);
    constexpr unsigned long synchronous_wake_up = 1;
    ::ioctl(listener.get(), set_flags, synchronous_wake_up);

    Observer observer;
    while (await_call(listener)) {
        seccomp_notif call{};
        if (::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) {
            if (errno == ENOENT || errno == EINTR) continue;
            throw SysError(errno, "receive a system call");
        }
        if (!recorder.is_full()) {
            std::vector<Use> uses = observer.observe(call);
            std::erase_if(uses, [&](const Use& use) { return recorder.knows(use); });
            // If the caller has been killed, another process may have its PID by now.
            if (!uses.empty() &&
                ::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id) == 0) {
                recorder.add(uses);
            }
        }
        // Answer after writing, so that the journal is complete as soon as the container ends.
        seccomp_notif_resp answer{.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}

// Closes all that we inherited: an engine waits for our pipes to close, and one descriptor holds
// the container's lock.
void detach(FdRef listener, FdRef journal, FdRef channel) {
    sys::check(::setsid(), "start a session");
    sys::check(::chdir("/"), "enter '/'");
    const int null = sys::open_at(FdRef::cwd(), "/dev/null", O_RDWR).release();
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
        sys::check(::dup2(null, stream), "redirect descriptor {}", stream);
    }
    const int keep[] = {listener.get(), journal.get(), channel.get()};
    sys::close_descriptors(STDERR_FILENO + 1, keep);
    sys::reset_signals();
    std::signal(SIGXFSZ, SIG_IGN);
    ::prctl(PR_SET_NAME, "stockade-learn");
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
void launch(FdRef listener, FdRef journal, std::uint64_t max_bytes, FdRef channel) {
    detach(listener, journal, channel);
    drop_privileges();
    if (sys::fork_process()) return;
    ::close(channel.get());
    try {
        serve(listener, Recorder(journal, max_bytes));
    } catch (const std::exception&) {
        ::_exit(1);
    }
    ::_exit(0);
}

}  // namespace

seccomp::Filter learning_filter(int kernel_abi) {
    return notify_filter(observed_syscalls(), kernel_abi);
}

void start_watcher(FdRef listener, const JournalFile& journal) {
    const Fd file = open_journal_to_append(journal.path);
    sys::ChildTask launcher([&](FdRef channel) {
        launch(listener, file, journal.max_bytes, channel);
        return sys::ChildTask::Result();
    });
    in_context("start the watcher for mode=learn", [&] { launcher.finish(); });
}

}  // namespace stockade::landlock
