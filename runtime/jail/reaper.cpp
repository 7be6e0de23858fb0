#include "runtime/jail/reaper.hpp"

#include <sched.h>
#include <sys/prctl.h>

#include <csignal>

#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::jail {
namespace {

// It has no filter, so the jail must not get at it: it is undumpable and takes no signal.
void keep_watch(int lifeline) {
    sys::check(::prctl(PR_SET_DUMPABLE, 0), "set the dumpable flag");
    sys::close_descriptors(0, {&lifeline, 1});
    sys::check(::chdir("/"), "enter '/'");
    sys::set_capabilities({});
    sigset_t all;
    ::sigfillset(&all);
    sys::check(::sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
    // The kernel then reaps each orphan for us.
    std::signal(SIGCHLD, SIG_IGN);
    char byte = 0;
    sys::retry([&] { return ::read(lifeline, &byte, 1); });
}

}  // namespace

void Reaper::start() const {
    const sys::Process reaper = sys::fork_process(CLONE_PARENT);
    if (!reaper) {
        try {
            keep_watch(lifeline_.second.get());
        } catch (...) {
            ::_exit(1);
        }
        ::_exit(0);
    }
    send_process(lifeline_.second, reaper);
}

Reaper::~Reaper() {
    log::attempt([this] {
        const sys::Process reaper = receive_process(lifeline_.first);
        // A process in uninterruptible sleep could hold the namespace for ever.
        constexpr int patience_ms = 5000;
        if (reaper && reaper.signal(SIGKILL) && reaper.await_exit(patience_ms)) reaper.reap();
    });
}

void send_process(FdRef socket, const sys::Process& process) {
    const pid_t pid = process.pid();
    sys::send_message(socket, {reinterpret_cast<const char*>(&pid), sizeof pid}, process.pidfd());
}

sys::Process receive_process(FdRef socket) {
    if (!sys::await_readable(socket, 0)) return {};
    pid_t pid = 0;
    Fd pidfd = sys::receive_message(socket, {reinterpret_cast<char*>(&pid), sizeof pid}).attached;
    return {pid, std::move(pidfd)};
}

}  // namespace stockade::jail
