// Holding a container still for a while, in a way that our own death cannot make permanent.
#pragma once

#include <vector>

#include "oci/state/container.hpp"

namespace stockade::oci {

// Holds a locked container still while it lives. One that is paused already is left as it is.
// Without a cgroup the processes are stopped by signal, which they can notice.
class Freeze {
public:
    explicit Freeze(const Container& container);
    Freeze(const Freeze&) = delete;
    Freeze& operator=(const Freeze&) = delete;
    ~Freeze();

private:
    void release();

    const Container& container_;
    Fd mark_;
    sys::Process watcher_;
};

// Undoes a Freeze whose command and watcher were both killed. Returns whether there was one.
bool thaw_if_abandoned(const Container& container);
// The same for every container under `root`.
void thaw_all_abandoned(const std::string& root);

// Those of its cgroup; without one, those of its mount namespace. Sorted.
std::vector<pid_t> processes_of(const Container& container);
void continue_processes(const Container& container);

}  // namespace stockade::oci
