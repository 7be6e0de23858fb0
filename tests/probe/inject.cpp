// inject LOG PROCESS SYSCALL OCCURRENCE FAULT PROGRAM [ARGUMENT...]
//
// Becomes PROGRAM, traced by a detached process that causes one fault and leaves. strace counts
// calls alike in every process, so it cannot reach a child's third mount without the parent's.
//
// PROCESS is a place in the family tree: "0" is the program and "0.2.1" the first child of its
// second child. FAULT is an errno number, "kill" for that process or "kill-program". LOG gets
// "PROCESS exec", "PROCESS exit", "fired" at the fault, and "PROCESS SYSCALL" for each call of
// PROCESS, or of every process if that is "none".
#include <elf.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>
#include <unordered_map>

#include "tests/probe/probe.hpp"

namespace {

template <class Change>
void change_registers(pid_t pid, const Change& change) {
    user_regs_struct registers{};
    iovec place{&registers, sizeof registers};
    ::ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &place);
    change(registers);
    ::ptrace(PTRACE_SETREGSET, pid, NT_PRSTATUS, &place);
}

#if defined(__x86_64__)
void cancel_call(pid_t pid) {
    change_registers(pid, [](auto& registers) { registers.orig_rax = -1; });
}
void set_result(pid_t pid, long result) {
    change_registers(pid, [&](auto& registers) { registers.rax = result; });
}
#else
void cancel_call(pid_t pid) {
    int none = -1;
    iovec place{&none, sizeof none};
    ::ptrace(PTRACE_SETREGSET, pid, NT_ARM_SYSTEM_CALL, &place);
}
void set_result(pid_t pid, long result) {
    change_registers(pid, [&](auto& registers) { registers.regs[0] = result; });
}
#endif

// The container's program and the hooks are not the runtime's.
bool runs_busybox(pid_t pid) {
    char path[4096];
    const std::string link = "/proc/" + std::to_string(pid) + "/exe";
    const ssize_t size = ::readlink(link.c_str(), path, sizeof path);
    return size > 0 && std::string_view(path, size).ends_with("/busybox");
}

class Tracer {
public:
    Tracer(pid_t program, char** args)
        : program_(program),
          log_(::open(args[0], O_WRONLY | O_CREAT | O_TRUNC, 0644)),
          target_(args[1]),
          syscall_(probe::number(args[2])),
          occurrences_left_(probe::number(args[3])),
          fault_(args[4]) {
        tracees_[program].name = "0";
    }

    // Returning ends the process, which lets every tracee go.
    void run() {
        int status = 0;
        for (pid_t pid = 0; !done_ && (pid = ::waitpid(-1, &status, __WALL)) > 0;) {
            Tracee& tracee = tracees_[pid];
            if (!WIFSTOPPED(status)) {
                note(tracee, "exit");
                tracees_.erase(pid);
            } else if (tracee.name.empty()) {
                tracee.awaits_name = true;
            } else {
                on_stop(pid, tracee, status);
            }
        }
    }

private:
    struct Tracee {
        std::string name;
        int children = 0;
        bool awaits_name = false;  // It stopped before its parent reported the fork.
        bool started = false;      // Our own calls before the first execve do not count.
        bool failing = false;
    };

    void note(const Tracee& tracee, const std::string& event) const {
        ::dprintf(log_, "%s %s\n", tracee.name.c_str(), event.c_str());
    }

    void on_stop(pid_t pid, Tracee& tracee, int status) {
        const int event = status >> 16;
        long signal = 0;
        if (WSTOPSIG(status) == (SIGTRAP | 0x80)) {
            if (tracee.started) on_call(pid, tracee);
        } else if (event == PTRACE_EVENT_EXEC) {
            tracee.started = true;
            note(tracee, "exec");
            if (runs_busybox(pid)) ::ptrace(PTRACE_DETACH, pid, 0, 0);
        } else if (event == 0) {
            signal = WSTOPSIG(status);
        } else if (event != PTRACE_EVENT_STOP) {
            adopt_child(pid, tracee);
        }
        resume(pid, tracee, signal);
    }

    // Stopping at calls is most of a run's time, so only the process to be faulted does.
    void resume(pid_t pid, const Tracee& tracee, long signal) const {
        const bool watched = target_ == "none" || tracee.name == target_;
        ::ptrace(watched ? PTRACE_SYSCALL : PTRACE_CONT, pid, 0, signal);
    }

    void adopt_child(pid_t parent_pid, Tracee& parent) {
        unsigned long pid = 0;
        ::ptrace(PTRACE_GETEVENTMSG, parent_pid, 0, &pid);
        Tracee& child = tracees_[static_cast<pid_t>(pid)];
        child.name = parent.name + '.' + std::to_string(++parent.children);
        child.started = true;
        if (child.awaits_name) resume(static_cast<pid_t>(pid), child, 0);
    }

    void on_call(pid_t pid, Tracee& tracee) {
        if (tracee.failing) {
            set_result(pid, -probe::number(fault_.c_str()));
            done_ = true;
            return;
        }
        __ptrace_syscall_info call{};
        ::ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof call, &call);
        if (call.op != PTRACE_SYSCALL_INFO_ENTRY) return;
        const auto number = static_cast<long>(call.entry.nr);
        note(tracee, std::to_string(number));
        if (tracee.name != target_ || number != syscall_ || --occurrences_left_ != 0) return;

        note(tracee, "fired");
        if (fault_.starts_with("kill")) {
            ::kill(fault_ == "kill" ? pid : program_, SIGKILL);
            done_ = true;
            return;
        }
        // Linux frees the descriptor even when close fails.
        if (number != SYS_close) cancel_call(pid);
        tracee.failing = true;
    }

    pid_t program_;
    int log_;
    std::string target_;
    long syscall_;
    long occurrences_left_;
    std::string fault_;
    bool done_ = false;
    std::unordered_map<pid_t, Tracee> tracees_;
};

const probe::Command inject_command("inject", 6, [](char** args) {
    const pid_t program = ::getpid();
    int attached[2];
    if (::pipe2(attached, O_CLOEXEC) < 0) return 1;
    if (::fork() == 0) {
        // The grandchild is no child of the program, which might wait for it.
        if (::fork() != 0) ::_exit(0);
        constexpr long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                                 PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
        Tracer tracer(program, args);
        if (::ptrace(PTRACE_SEIZE, program, 0, options) == 0 && ::write(attached[1], "", 1) == 1) {
            tracer.run();
        }
        ::_exit(0);
    }
    ::close(attached[1]);
    char byte = 0;
    if (::wait(nullptr) > 0 && ::read(attached[0], &byte, 1) == 1) ::execv(args[5], args + 5);
    std::perror("inject");
    return 1;
});

}  // namespace
