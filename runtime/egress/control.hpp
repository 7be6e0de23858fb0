// The control socket of stockade-egress, through which later commands ask about it and change it.
// A connection carries one request and its reply.
#pragma once

#include <functional>

#include "runtime/egress/counters.hpp"
#include "runtime/egress/launch.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::egress {

// The text travels in a memory file, since a policy may be larger than a socket's buffer.
void send_document(FdRef socket, std::string_view text);
// Nothing if the peer has closed its end.
std::optional<std::string> receive_document(FdRef socket);

struct ControlRequest {
    enum class Kind {
        status,
        change,  // To `settings`. Other than for policies and secrets, the proxy is restarted.
        watch,   // After the reply, each notice of the log follows as a document.
    };

    std::string encode() const;
    static ControlRequest decode(std::string_view text);

    Kind kind = Kind::status;
    Launch settings;
    std::string cause;  // The command that asks for the change, for the log.
};

// The reply to every request. Once it is sent, the log has all that happened before the request.
struct Status {
    std::string encode() const;
    // Throws the error that encode_failure() was given.
    static Status decode(std::string_view text);
    static std::string encode_failure(std::string_view error);

    Launch settings;  // As they are now.
    CertifiedHosts certified;
    std::vector<std::string> live_secrets;  // The names of those that have a value.
    pid_t proxy = 0;                        // 0 while it is being restarted.
    std::uint64_t restarts = 0;
    std::string last_exit;  // Why it was last restarted.
    std::uint64_t lost_lines = 0;
    Counters counters;
};

// Sends `request` on a new connection to the control socket, and waits for the reply.
Status ask(FdRef connection, const ControlRequest& request, int patience_s);

}  // namespace stockade::egress
