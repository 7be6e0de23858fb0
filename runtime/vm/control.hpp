// How our commands talk to a container's stand-in. The stand-in has read the guest's bytes, so
// what it answers is untrusted too.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runtime/sys/fd.hpp"
#include "runtime/vm/frame.hpp"

namespace stockade::vm {

// A request has failed, and the words may be the guest's.
class FailedRequest : public Error {
public:
    using Error::Error;
};

// One connection, which is one session.
class Control {
public:
    explicit Control(Fd socket) : socket_(std::move(socket)) {}

    FdRef fd() const { return socket_; }

    // A stand-in that has ended is noticed by the next answer that is awaited.
    void send(const Frame& frame, FdRef attached = {}) const;
    void request(Operation operation, std::string_view payload,
                 Streams streams = Streams::separate) const;
    // Logs the warnings, and returns the reply's text or throws FailedRequest. A negative time is
    // for ever.
    std::string await_reply(int timeout_ms = -1,
                            const std::function<void(const GuestLayer&)>& on_layer = {}) const;

    // The next frame, which is valid until the next call. Nothing once the stand-in has ended.
    std::optional<Frame> receive() const;

private:
    Fd socket_;
    mutable ByteQueue buffer_;
};

}  // namespace stockade::vm
