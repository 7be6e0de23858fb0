#pragma once

#include <poll.h>

#include "runtime/cgroup/cgroup.hpp"

namespace stockade::cgroup {

// Tells when a container runs out of memory. Without a memory cgroup it stays silent.
class OomWatch {
public:
    explicit OomWatch(const Cgroup& cgroup);

    // Ready when there may be news.
    pollfd poll_entry() const;
    // Whether memory has run out since the last call. Does not wait.
    bool take_news();

private:
    const Cgroup& cgroup_;
    const Directory* memory_;
    Fd source_;
    std::uint64_t kills_seen_ = 0;
};

}  // namespace stockade::cgroup
