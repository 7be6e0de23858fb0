#pragma once

#include <poll.h>

#include <functional>
#include <vector>

#include "runtime/sys/error.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::vm {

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
