// The stand-in's sessions: it passes each command's frames to the guest, and the answers back.
#pragma once

#include <map>
#include <optional>

#include "runtime/vm/relay.hpp"

namespace stockade::vm {

class Sessions {
public:
    explicit Sessions(Relay& relay) : relay_(relay) {}

    // Takes a command's connection.
    void add(Fd connection);
    // Handles a `warning`, `layer`, `reply` or `exited` frame of the guest.
    void take(const Frame& frame);
    // Tells each command that waits for a reply that there will be none.
    void fail_all(std::string_view message) const;

    // Reports each process whose output has been written, and adds to `poller`.
    void watch(Poller& poller);

    // Gives a service's READY=1 to the socket that `start` has passed, once.
    void report_readiness();

private:
    struct Session {
        Fd connection;
        Fd streams[STDERR_FILENO + 1];
        bool awaits_reply = false;
        bool is_exec = false;
        int warnings = 0;
        size_t layers = 0;
        std::optional<std::uint32_t> status;
    };

    void read_command(SessionId id);

    Relay& relay_;
    std::map<SessionId, Session> sessions_;
    SessionId last_id_ = init_session;
    Fd readiness_;
};

// Further warnings for one request are dropped.
inline constexpr int max_warnings = 32;

// Sends a frame to a command, unless it has stopped reading.
void answer(FdRef connection, const Frame& frame);

// One frame from a command, which has no payload. The request's payload is the attached file.
struct Command {
    Frame frame;
    Fd attached;
};
// Nothing once the command has closed its connection.
std::optional<Command> read_command_frame(FdRef connection);
// Passes a request on to the guest, as that of `session`.
void forward_request(Relay& relay, const Command& request, SessionId session);
// Makes the three descriptors, of which any may be empty, the streams of `session`.
void connect_streams(Relay& relay, SessionId session, std::span<Fd, 3> streams);

}  // namespace stockade::vm
