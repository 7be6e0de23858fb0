#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::sys {

// The caller's /proc, checked to be the root of a procfs. Open it before any untrusted mount.
Fd open_procfs();
// A detached procfs, on which nothing can be mounted. Without the privilege, the caller's /proc.
Fd open_private_procfs();

// Writes to a file of `proc`, crossing no mount on the way.
void write_procfs(FdRef proc, const std::string& path, std::string_view value);

// The fields of /proc/PID/status. Ids are those of the user namespace that opened the file.
struct ThreadStatus {
    std::vector<uid_t> uids;  // Real, effective, saved and filesystem.
    std::vector<gid_t> gids;
    std::vector<gid_t> groups;
    CapabilitySets capabilities;
    bool no_new_privs = false;
    int seccomp_mode = 0;
    int seccomp_filters = 0;
    int threads = 0;
};
ThreadStatus parse_thread_status(std::string_view status);

struct NamespaceKind {
    int flag;          // CLONE_NEW*
    const char* file;  // Its name under /proc/PID/ns.
};
inline constexpr NamespaceKind namespace_kinds[] = {
    {0x10000000, "user"}, {0x00020000, "mnt"}, {0x20000000, "pid"},    {0x40000000, "net"},
    {0x08000000, "ipc"},  {0x04000000, "uts"}, {0x02000000, "cgroup"}, {0x00000080, "time"},
};

// The number that identifies a namespace of `process`, which is a PID or "self".
ino_t namespace_id(FdRef proc, std::string_view process, const NamespaceKind& kind);

// The folder in `proc` that shows a process's namespaces and root: "PID", or "PID/task/TID" if its
// main thread has exited and another has not.
std::string live_thread(FdRef proc, pid_t pid);

}  // namespace stockade::sys
