// Turns system calls into the uses that Landlock would check.
#pragma once

#include <linux/seccomp.h>

#include <map>
#include <set>
#include <vector>

#include "runtime/landlock/learn/journal.hpp"
#include "runtime/landlock/learn/target.hpp"

namespace stockade::landlock {

// The system calls to pass to an Observer.
std::vector<int> observed_syscalls();

class Observer {
public:
    // A call with invalid arguments yields no use, since the kernel is about to refuse it.
    std::vector<Use> observe(const seccomp_notif& call);

private:
    void finish_execve(const Target& target, bool name_was_seen, std::vector<Use>& uses);
    void add_contents(std::vector<Use>& uses);

    ContainerRoot root_;
    std::map<pid_t, bool> executing_;  // Threads in execve, and whether we could read the path.
    std::set<std::string> counted_;
};

}  // namespace stockade::landlock
