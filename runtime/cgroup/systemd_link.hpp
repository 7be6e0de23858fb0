// A connection to systemd, through the companion stockade-systemd. It is a program of its own
// because sd-bus has no static archive on most distributions. ELL, which has one, cannot log in to
// a bus from a user namespace, or with a uid of more than five digits.
#pragma once

#include <string>
#include <vector>

#include "runtime/sys/error.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::cgroup::systemd {

// A request failed, and the link can take another.
class Refusal : public Error {
public:
    using Error::Error;
};

// A request is a file of words that each end in a NUL, attached to a message. A reply is one
// message: `success` or `failure`, and a text.
class Link {
public:
    static constexpr char success = '+';
    static constexpr char failure = '-';
    static constexpr size_t max_reply_size = 8192;

    // Does not wait for the companion to connect.
    explicit Link(bool user_bus);
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link();

    // companion/main.cpp lists the requests.
    std::string call(const std::vector<std::string>& words);

private:
    [[noreturn]] void throw_exit();

    Fd socket_;
    Fd errors_;  // The companion's standard error.
    sys::Process companion_;
};

}  // namespace stockade::cgroup::systemd
