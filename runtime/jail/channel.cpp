#include "runtime/jail/channel.hpp"

#include <cstddef>

#include "runtime/sys/error.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::jail {
namespace {

struct Packet {
    Message::Kind kind;
    std::int32_t value;
    char text[4096];
};

constexpr size_t header_size = offsetof(Packet, text);

}  // namespace

void Channel::send(Message::Kind kind, int value, std::string_view text, FdRef attached) const {
    Packet packet;
    packet.kind = kind;
    packet.value = value;
    const size_t size = header_size + text.copy(packet.text, sizeof packet.text);
    if (attached) {
        sys::send_message(socket_, {reinterpret_cast<const char*>(&packet), size}, attached);
        return;
    }
    sys::check(sys::retry([&] { return ::write(socket_.get(), &packet, size); }),
               "write to the runtime");
}

void Channel::await_go() const {
    char header[header_size];
    const auto read = [&] { return ::read(socket_.get(), header, sizeof header); };
    if (sys::check(sys::retry(read), "read from the runtime") == 0) {
        throw Error("the runtime has ended");
    }
}

void Channel::send_go(FdRef attached) const {
    constexpr char go[header_size] = {};
    try {
        sys::send_message(socket_, {go, sizeof go}, attached);
    } catch (const SysError& error) {
        if (error.number() != EPIPE && error.number() != ECONNRESET) throw;
    }
}

std::optional<Message> Channel::receive() const {
    Packet packet;
    sys::Received received =
        sys::receive_message(socket_, {reinterpret_cast<char*>(&packet), sizeof packet});
    if (received.size < header_size) return std::nullopt;
    return Message{packet.kind, packet.value, std::string(packet.text, received.size - header_size),
                   std::move(received.attached)};
}

}  // namespace stockade::jail
