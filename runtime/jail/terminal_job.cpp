#include "runtime/jail/terminal_job.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/sys/error.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::jail {
namespace {

[[noreturn]] void lead_session(pid_t job, const sigset_t& signals) {
    for (;;) {
        const int number = ::sigwaitinfo(&signals, nullptr);
        if (number < 0) continue;
        if (number != SIGCHLD) {
            ::kill(number == SIGCONT || number == SIGTSTP ? -job : job, number);
            continue;
        }
        int status = 0;
        if (::waitpid(job, &status, WNOHANG | WUNTRACED) <= 0) continue;
        if (!WIFSTOPPED(status)) ::_exit(sys::exit_code(status));
        ::kill(::getpid(), SIGSTOP);
    }
}

}  // namespace

void fork_terminal_job() {
    // The leader's memory is a copy of the supervisor's, with the caller's whole environment.
    sys::check(::prctl(PR_SET_DUMPABLE, 0), "set the dumpable flag");
    sigset_t all;
    ::sigfillset(&all);
    sys::check(::sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
    if (const pid_t job = sys::fork_process().pid(); job != 0) {
        // The supervisor waits for its channel to close, and a reader of a pipe for its end.
        ::close_range(0, ~0U, 0);
        lead_session(job, all);
    }
    sys::check(::setpgid(0, 0), "start a process group");
    sys::check(::tcsetpgrp(STDIN_FILENO, ::getpid()), "become the terminal's foreground job");
    sys::check(::sigprocmask(SIG_UNBLOCK, &all, nullptr), "unblock signals");
}

}  // namespace stockade::jail
