#pragma once

#include <poll.h>

#include "runtime/cgroup/cgroup.hpp"

namespace stockade::cgroup {

// Reports when a container runs out of memory. Without a memory cgroup it never reports.
class OomWatch {
public:
    explicit OomWatch(const Cgroup& cgroup);

    // poll reports this entry when has_run_out() may be true.
    pollfd poll_entry() const;
    // Whether memory has run out since the last call. Does not wait.
    bool has_run_out();

private:
    const Cgroup& cgroup_;
    const Directory* memory_;
    Fd source_;
    std::uint64_t kills_seen_ = 0;
};

}  // namespace stockade::cgroup
