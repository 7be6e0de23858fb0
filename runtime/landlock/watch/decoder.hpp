// Turns system calls into the attempts that Landlock checks.
#pragma once

#include <linux/seccomp.h>

#include <map>
#include <vector>

#include "runtime/landlock/watch/syscalls.hpp"
#include "runtime/landlock/watch/target.hpp"

namespace stockade::landlock {

struct Decoded {
    // In the order in which the kernel checks them. A call that fails before Landlock sees it,
    // such as an open of a missing file, has none.
    std::vector<Attempt> attempts;
    // The files that the thread's previous call executed, now that it has succeeded.
    std::vector<std::string> executed;
};

class Decoder {
public:
    Decoded decode(const Target& target, const seccomp_notif& call);
    // For a call whose thread could not be examined.
    void note_unreadable(const seccomp_notif& call);
    // Whether the thread's previous call was an execve, and this one is not.
    bool follows_execve(const seccomp_notif& call) const;

private:
    const WatchedCall* find(const seccomp_notif& call) const;
    void note_execve(pid_t thread, bool name_was_read);

    WatchedCalls calls_ = watched_calls();
    std::map<pid_t, bool> executing_;  // Threads in execve, and whether we could read the path.
};

}  // namespace stockade::landlock
