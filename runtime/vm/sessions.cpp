#include "runtime/vm/sessions.hpp"

#include "runtime/sys/file.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::vm {

using Kind = Frame::Kind;

void answer(FdRef connection, const Frame& frame) {
    // Long warnings or layers would fill the connection, and leave no room for the reply.
    constexpr size_t longest = 1024;
    Frame sent = frame;
    if (frame.kind != Kind::reply) sent.payload = frame.payload.substr(0, longest);
    const std::string bytes = encode(sent);
    sys::retry([&] { return ::write(connection.get(), bytes.data(), bytes.size()); });
}

std::optional<Command> read_command_frame(FdRef connection) {
    char header[header_size];
    try {
        sys::Received received = sys::receive_message(connection, header);
        const auto frame = decode({header, received.size}, 0);
        if (frame) {
            return Command{{frame->kind, frame->index, 0, frame->value},
                           std::move(received.attached)};
        }
    } catch (const Error&) {
        // A command of another release must not stop the container.
        return std::nullopt;
    }
    return std::nullopt;
}

void forward_request(Relay& relay, const Command& request, SessionId session) {
    const std::string payload = sys::read_all(request.attached, "a request", max_host_payload);
    relay.send({Kind::request, request.frame.index, session, request.frame.value, payload});
}

void connect_streams(Relay& relay, SessionId session, std::span<Fd, 3> streams) {
    if (streams[STDIN_FILENO]) relay.add_source(session, 0, std::move(streams[STDIN_FILENO]));
    for (std::uint8_t index = STDOUT_FILENO; index <= STDERR_FILENO; ++index) {
        if (streams[index]) relay.add_sink(session, index, std::move(streams[index]));
    }
}

void Sessions::add(Fd connection) {
    if (connection) sessions_[++last_id_].connection = std::move(connection);
}

void Sessions::take(const Frame& frame) {
    const auto found = sessions_.find(frame.session);
    if (found == sessions_.end()) return;
    Session& session = found->second;
    if (frame.kind == Kind::exited) {
        // Only a started exec has an exit status. Taking one for another command would close its
        // connection, and it would then report that the container is not running.
        if (session.awaits_reply || !session.is_exec) return;
        session.status = frame.value;
        return relay_.drain_sinks(frame.session);
    }
    if (!session.awaits_reply) return;
    if (frame.kind == Kind::warning && ++session.warnings > max_warnings) return;
    if (frame.kind == Kind::layer) {
        // A malformed one is refused here, so that no command has to read it.
        GuestLayer::decode(frame);
        if (++session.layers > max_guest_layers) return;
    }
    answer(session.connection, frame);
    if (frame.kind != Kind::reply) return;
    session.awaits_reply = false;
    if (frame.value == static_cast<std::uint32_t>(Outcome::done)) {
        connect_streams(relay_, frame.session, session.streams);
    }
}

void Sessions::fail_all(std::string_view message) const {
    for (const auto& [id, session] : sessions_) {
        if (!session.awaits_reply) continue;
        answer(session.connection, {.kind = Kind::reply,
                                    .value = static_cast<std::uint32_t>(Outcome::failed),
                                    .payload = message});
    }
}

void Sessions::watch(Poller& poller) {
    std::erase_if(sessions_, [&](const auto& entry) {
        const auto& [id, session] = entry;
        if (!session.status || relay_.has_sinks(id)) return false;
        answer(session.connection, {.kind = Kind::exited, .value = *session.status});
        relay_.drop(id);
        return true;
    });
    for (const auto& [id, session] : sessions_) {
        poller.watch(session.connection, POLLIN, [this, at = id] { read_command(at); });
    }
}

void Sessions::read_command(SessionId id) {
    Session& session = sessions_.at(id);
    std::optional<Command> command = read_command_frame(session.connection);
    if (!command) {
        // The stand-in of the exec was killed, and its process must not outlive it.
        if (session.is_exec) relay_.send({.kind = Kind::abandon, .session = id});
        relay_.drop(id);
        sessions_.erase(id);
        return;
    }
    const Frame& frame = command->frame;
    if (frame.kind == Kind::attach && frame.index == readiness_stream) {
        readiness_ = std::move(command->attached);
    } else if (frame.kind == Kind::attach && frame.index <= STDERR_FILENO) {
        session.streams[frame.index] = std::move(command->attached);
    } else if (frame.kind == Kind::request) {
        session.awaits_reply = true;
        session.is_exec = frame.index == static_cast<std::uint8_t>(Operation::exec);
        forward_request(relay_, *command, id);
    } else if (frame.kind == Kind::signal || frame.kind == Kind::resize) {
        // A command that has started no process means the container's first one.
        relay_.send({frame.kind, 0, session.is_exec ? id : init_session, frame.value});
    }
}

void Sessions::report_readiness() {
    const Fd socket = std::move(readiness_);
    constexpr std::string_view ready = "READY=1\n";
    if (socket) sys::retry([&] { return ::write(socket.get(), ready.data(), ready.size()); });
}

}  // namespace stockade::vm
