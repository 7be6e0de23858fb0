// Freezes a container for a while. It is thawed even if the command is killed.
#pragma once

#include <vector>

#include "oci/state/container.hpp"

namespace stockade::oci {

// `kill --all` freezes a container for a moment without its lock, and it then looks paused. So
// whoever freezes or thaws one, or relies on its being paused, takes this lock for that step.
[[nodiscard]] Fd lock_freezer(const Container& container);

// Keeps a locked container frozen while this object lives. A paused one is left as it is.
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
    sys::Process thawer_;
};

// Undoes a Freeze whose command and thawing process were both killed. Returns whether there was
// one.
bool thaw_if_abandoned(const Container& container);
// The same for every container under `root`.
void thaw_all_abandoned(const std::string& root);

// The sorted PIDs in the container's cgroup, or in its mount namespace if it has no cgroup.
std::vector<pid_t> processes_of(const Container& container);
void continue_processes(const Container& container);

}  // namespace stockade::oci
