#include "runtime/jail/reaper.hpp"

#include <sched.h>
#include <sys/prctl.h>

#include <csignal>

#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::jail {
namespace {

// The reaper has no filter, so the jail must not control it. It is undumpable and blocks signals.
void reap_until_closed(int link) {
    sys::check(::prctl(PR_SET_DUMPABLE, 0), "set the dumpable flag");
    sys::close_descriptors(0, {&link, 1});
    sys::check(::chdir("/"), "enter '/'");
    sys::set_capabilities({});
    sigset_t all;
    ::sigfillset(&all);
    sys::check(::sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
    // The kernel then reaps each orphan for us.
    std::signal(SIGCHLD, SIG_IGN);
    char byte = 0;
    sys::retry([&] { return ::read(link, &byte, 1); });
}

}  // namespace

void Reaper::start() const {
    const sys::Process reaper = sys::fork_process(CLONE_PARENT);
    if (!reaper) {
        try {
            reap_until_closed(link_.second.get());
        } catch (...) {
            ::_exit(1);
        }
        ::_exit(0);
    }
    send_process(link_.second, reaper);
}

Reaper::~Reaper() {
    log::attempt([this] {
        const sys::Process reaper = receive_process(link_.first);
        // A process in uninterruptible sleep could keep the namespace alive for ever.
        constexpr int timeout_ms = 5000;
        if (reaper && reaper.signal(SIGKILL) && reaper.await_exit(timeout_ms)) reaper.reap();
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
