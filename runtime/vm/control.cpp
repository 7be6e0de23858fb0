#include "runtime/vm/control.hpp"

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/poller.hpp"

namespace stockade::vm {

void Control::send(const Frame& frame, FdRef attached) const {
    try {
        sys::send_message(socket_, encode(frame), attached);
    } catch (const SysError& error) {
        if (error.number() != EPIPE && error.number() != ECONNRESET) throw;
    }
}

// A config can be larger than a datagram, so the payload travels as a file.
void Control::request(Operation operation, std::string_view payload, Streams streams) const {
    send({.kind = Frame::Kind::request,
          .index = static_cast<std::uint8_t>(operation),
          .value = static_cast<std::uint32_t>(streams)},
         sys::make_memory_file("request", payload));
}

std::optional<Frame> Control::receive() const {
    const std::span<char> room = buffer_.prepare(header_size + max_guest_payload);
    return decode({room.data(), sys::receive_message(socket_, room).size}, max_guest_payload);
}

std::string Control::await_reply(int timeout_ms,
                                 const std::function<void(const GuestLayer&)>& on_layer) const {
    for (const Deadline deadline(timeout_ms);;) {
        if (deadline.left_ms() == 0 || !sys::await_readable(socket_, deadline.left_ms())) {
            throw Error("vm: the guest did not answer in {} s", deadline.seconds());
        }
        const auto frame = receive();
        if (!frame) throw Error("container not running: its VM has stopped");
        if (frame->kind == Frame::Kind::warning) log::warn("{}", text::printable(frame->payload));
        if (frame->kind == Frame::Kind::layer && on_layer) on_layer(GuestLayer::decode(*frame));
        if (frame->kind != Frame::Kind::reply) continue;
        if (frame->value == static_cast<std::uint32_t>(Outcome::done)) {
            return std::string(frame->payload);
        }
        throw FailedRequest("{}", text::printable(frame->payload));
    }
}

}  // namespace stockade::vm
