// The guest's init. It serves the host's requests, each in a child, and relays the streams of the
// processes that they start.
#pragma once

#include <string>
#include <string_view>

#include "runtime/sys/error.hpp"
#include "runtime/sys/fd.hpp"
#include "runtime/vm/frame.hpp"

namespace stockade::vm::guest {

struct Request {
    Operation operation;
    std::string_view payload;
    FdRef answers;  // The frames written to it go to the host before the reply.
    // For one that starts a process, which inherits the caller's streams unless it has a terminal.
    std::string pid_file;
    std::string console_socket;  // Empty without a terminal.
};

// A startContainer hook has failed, after which the host must destroy the container.
class HookFailure : public Error {
public:
    using Error::Error;
};

// Carries out a request, in a process of its own, and returns the text of the reply.
using Perform = std::string (*)(const Request&);

// Boots the guest and serves the host. Returns only by throwing.
void run_agent(Perform perform);

}  // namespace stockade::vm::guest
