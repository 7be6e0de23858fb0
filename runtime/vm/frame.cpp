#include "runtime/vm/frame.hpp"

#include <algorithm>
#include <cstring>

namespace stockade::vm {
namespace {

// Both ends run on one machine, so the byte order is the same.
struct Header {
    std::uint8_t kind;
    std::uint8_t index;
    std::uint16_t mark;
    std::uint32_t session;
    std::uint32_t value;
    std::uint32_t size;
};
static_assert(sizeof(Header) == header_size);

// "S" and the version of the protocol. A stand-in can be older than the command that calls it.
constexpr std::uint16_t mark = 0x5301;

}  // namespace

void encode_header(const Frame& frame, size_t size, std::span<char> header) {
    const Header fields{
        static_cast<std::uint8_t>(frame.kind), frame.index, mark, frame.session, frame.value,
        static_cast<std::uint32_t>(size)};
    std::memcpy(header.data(), &fields, sizeof fields);
}

std::string encode(const Frame& frame) {
    std::string bytes(header_size, '\0');
    encode_header(frame, frame.payload.size(), bytes);
    return bytes.append(frame.payload);
}

std::optional<Frame> decode(std::string_view bytes, size_t max_payload) {
    if (bytes.size() < header_size) return std::nullopt;
    Header header{};
    std::memcpy(&header, bytes.data(), sizeof header);
    if (header.mark != mark || header.kind > static_cast<std::uint8_t>(Frame::Kind::layer)) {
        throw ProtocolError("a message has a malformed header");
    }
    if (header.size > max_payload) {
        throw ProtocolError("a message has {} bytes, and the limit is {}", header.size,
                            max_payload);
    }
    if (bytes.size() - header_size < header.size) return std::nullopt;
    return Frame{static_cast<Frame::Kind>(header.kind), header.index, header.session, header.value,
                 bytes.substr(header_size, header.size)};
}

// The payload is the name and the detail, and `value` is the length of the name.
GuestLayer GuestLayer::decode(const Frame& frame) {
    constexpr size_t longest_name = 32;
    const std::string_view name = frame.payload.substr(0, frame.value);
    if (name.empty() || name.size() != frame.value || name.size() > longest_name ||
        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz-") != std::string_view::npos) {
        throw ProtocolError("a layer has a malformed name");
    }
    return {name, frame.index != 0, frame.payload.substr(name.size())};
}

std::string GuestLayer::encode() const {
    return vm::encode({.kind = Frame::Kind::layer,
                       .index = static_cast<std::uint8_t>(in_force),
                       .value = static_cast<std::uint32_t>(name.size()),
                       .payload = std::string(name).append(detail)});
}

std::span<char> ByteQueue::prepare(size_t count) {
    if (capacity_ - end_ < count) {
        const std::string_view kept = view();
        // Half of the room stays free after a move, so that each byte is moved only a few times.
        if (const size_t wanted = 2 * (kept.size() + count); wanted > capacity_) {
            auto larger = std::make_unique_for_overwrite<char[]>(wanted);
            std::ranges::copy(kept, larger.get());
            bytes_ = std::move(larger);
            capacity_ = wanted;
        } else {
            std::memmove(bytes_.get(), kept.data(), kept.size());
        }
        begin_ = 0;
        end_ = kept.size();
    }
    return {bytes_.get() + end_, count};
}

void ByteQueue::append(std::string_view bytes) {
    commit(bytes.copy(prepare(bytes.size()).data(), bytes.size()));
}

void ByteQueue::consume(size_t count) {
    begin_ += count;
    if (begin_ == end_) begin_ = end_ = 0;
}

}  // namespace stockade::vm
