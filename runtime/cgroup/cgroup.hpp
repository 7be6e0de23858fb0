// A container's cgroups through their life, on v1, hybrid and v2 hosts and with every driver.
// The order at create is: locate, save the location, create, entry or adopt, finish.
#pragma once

#include <cstdint>

#include "runtime/cgroup/location.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::cgroup {

// Descriptors for entering the cgroups. They are opened before the fork, since the child can no
// longer reach the host's paths.
class Entry {
public:
    // For CLONE_INTO_CGROUP; may be empty.
    FdRef clone_into() const { return unified_; }
    // Moves the caller, which must have one thread, into the v1 cgroups. Moving another process
    // would be slower, since the kernel then waits for an RCU grace period.
    void join() const;

private:
    friend class Cgroup;
    Fd unified_;
    std::vector<std::pair<std::string, Fd>> task_files_;
};

class Cgroup {
public:
    explicit Cgroup(Location location) : location_(std::move(location)) {}

    const Location& location() const { return location_; }

    // Makes the directories, with the limits that must precede the first process.
    void create(const Request& request);
    // `subgroups` are the values of exec's --cgroup. If the container's v2 cgroup cannot contain
    // processes, the entry is for the sub-cgroup that `init` is in.
    Entry entry(const std::vector<std::string>& subgroups = {}, pid_t init = 0);

    // After create() or entry(): whether only systemd can move the child, which must wait for
    // adopt() if it is the container's first process and for attach() otherwise.
    bool needs_adoption() const { return needs_adoption_; }
    void adopt(const Request& request, pid_t pid);
    void attach(pid_t pid) const;

    // Call it for each jailed process once it is forked. Adds it to the resctrl group, and to the
    // cgroups if pids.max left no room for the set-up child to enter them.
    void add_forked(pid_t pid) const;
    // Applies the remaining limits, the device rules and the ownership.
    void finish(const Request& request) const;
    // Changes what `resources` sets, except devices. A failure puts the old values back.
    void update(Resources resources) const;

    void freeze() const;
    void thaw() const;
    bool frozen() const;

    // The sorted PIDs of the container, including its sub-cgroups.
    std::vector<pid_t> pids() const;
    // A frozen container stays frozen, unless the signal is SIGKILL.
    void signal_all(int signal) const;
    std::uint64_t oom_kills() const;

    // Kills the remaining processes and removes what create() made, even if create() did not
    // finish.
    void destroy() const;

private:
    void make_directories(const Request& request) const;
    const Directory& freezer() const;

    Location location_;
    bool needs_adoption_ = false;
    std::optional<std::string> attach_below_;  // The sub-cgroup that attach() moves a process to.
    std::vector<Directory> join_after_fork_;
};

}  // namespace stockade::cgroup
