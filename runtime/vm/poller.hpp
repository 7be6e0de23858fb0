// What the event loops of the stand-ins and of the guest's init share.
#pragma once

#include <poll.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::vm {

inline void make_non_blocking(FdRef file) {
    sys::check(::fcntl(file.get(), F_SETFL, O_NONBLOCK), "make a descriptor non-blocking");
}

class Deadline {
public:
    // A negative time is never.
    explicit Deadline(int timeout_ms = -1)
        : timeout_ms_(timeout_ms), due_(sys::monotonic_ms() + timeout_ms) {}

    int seconds() const { return timeout_ms_ / 1000; }
    // As poll() takes it: 0 once it has passed.
    int left_ms() const {
        if (timeout_ms_ < 0) return -1;
        return static_cast<int>(std::max<std::int64_t>(due_ - sys::monotonic_ms(), 0));
    }

private:
    int timeout_ms_;
    std::int64_t due_;
};

// One round of an event loop. A handler must allow for what the handlers before it have closed.
class Poller {
public:
    // An empty descriptor is never ready.
    void watch(FdRef file, short events, std::function<void()> handler) {
        files_.push_back({file.get(), events, 0});
        handlers_.push_back(std::move(handler));
    }

    // Waits, and calls the handlers of those that are ready. A negative time is for ever.
    void run(int timeout_ms) {
        sys::check(sys::retry([&] { return ::poll(files_.data(), files_.size(), timeout_ms); }),
                   "poll");
        for (size_t i = 0; i < files_.size(); ++i) {
            if (files_[i].revents != 0) handlers_[i]();
        }
    }

private:
    std::vector<pollfd> files_;
    std::vector<std::function<void()>> handlers_;
};

}  // namespace stockade::vm
