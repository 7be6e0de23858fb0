#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/sys/fd.hpp"

namespace stockade::sys {

// A process referred to by a pidfd, so that a reused PID can never be mistaken for it.
class Process {
public:
    Process() = default;
    Process(pid_t pid, Fd pidfd) : pid_(pid), pidfd_(std::move(pidfd)) {}
    // Empty if there is no such process.
    static Process open(pid_t pid);

    explicit operator bool() const { return static_cast<bool>(pidfd_); }
    pid_t pid() const { return pid_; }
    // Readable once the process has ended.
    FdRef pidfd() const { return pidfd_; }

    // Returns false if the process has exited.
    bool signal(int number) const;
    // Whether it ended within the time. A negative time means no limit.
    bool await_exit(int timeout_ms) const;
    // Whether it has begun to exit, and has executed no program since its fork. False once reaped.
    bool is_ending_without_exec() const;
    // Whether signal() or kill() gave it SIGKILL, also while it is frozen. False once reaped.
    bool has_been_killed() const;
    // Waits for a child of ours, and returns its wait status.
    int reap() const;
    // A copy of one of its descriptors.
    Fd copy_descriptor(int number) const;

private:
    pid_t pid_ = 0;
    Fd pidfd_;
};

// Identifies a process from one command to the next, where no pidfd can be kept.
struct ProcessIdentity {
    pid_t pid = 0;
    std::uint64_t start_time = 0;
    std::string boot_id;
};
ProcessIdentity identify(pid_t pid);
// Empty if that process has ended, even if it has not been reaped.
Process find_process(const ProcessIdentity& identity);

// Forks without libc, so the caller must have no other thread. The child gets an empty Process,
// and must end in execve or _exit. It starts in `cgroup`, a v2 directory, if that is given.
Process fork_process(std::uint64_t clone_flags = 0, FdRef cgroup = {});

struct Command {
    std::string path;
    std::vector<std::string> args;                // With argv[0].
    std::optional<std::vector<std::string>> env;  // If absent, it inherits ours.
    // The child's descriptors 0, 1, 2 and so on; it gets no other. An empty or missing one among
    // the first three is /dev/null.
    std::vector<FdRef> descriptors;
    // Avoids pidfd_open and close_range, which a container's seccomp profile may predate. The
    // caller must have no other thread, and the child inherits what is not close-on-exec.
    bool under_seccomp = false;
    bool new_session = false;
    bool dies_with_us = true;
    std::string directory;  // Where it starts, if that exists; otherwise in our directory.
    FdRef cgroup;           // A v2 directory to start in. The caller must have no other thread.
    // Called in the child before anything else, with `prepare_context`.
    void (*prepare)(const void*) = nullptr;
    const void* prepare_context = nullptr;
};
// Starts a program with default signal handling. Throws if it cannot be executed.
Process spawn(const Command& command);

struct Outcome {
    int wait_status = 0;
    std::string output;  // Standard output and error together.
};
// Runs a helper program of the host and waits for it, with `input` on its standard input.
Outcome run_program(const std::string& path, const std::vector<std::string>& args,
                    std::string_view input = {});

// Looks in PATH, then in the usual system folders, since engines may pass no PATH.
std::optional<std::string> find_program(const std::string& name);

// The shell's form of a wait status: the exit status, or 128 plus the signal.
int exit_code(int wait_status);
// "exit status 3" or "signal SIGKILL".
std::string describe_exit(int wait_status);

// Gives every signal its default action and unblocks it.
void reset_signals();

// Closes every descriptor from `first` up, except those in `keep`.
void close_descriptors(int first, std::span<const int> keep);

// Whether a descriptor is readable, or at its end, within the time. Negative means no limit.
bool await_readable(FdRef file, int timeout_ms);

}  // namespace stockade::sys
