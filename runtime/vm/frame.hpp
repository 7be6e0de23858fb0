// The messages between a guest and its stand-in, and between the stand-in and our commands.
#pragma once

#include <csignal>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/sys/error.hpp"

namespace stockade::vm {

// The peer has sent what no correct one sends.
class ProtocolError : public Error {
public:
    using Error::Error;
};

// A session is one process in the guest with its streams, or one request that starts no process.
using SessionId = std::uint32_t;
inline constexpr SessionId init_session = 0;

enum class Operation : std::uint8_t {
    create,
    prepare,  // Sets the clock and the network, just before start.
    start,
    exec,
    signal_all,
    update,
    inspect,
    list,
};

// The `value` of a request that starts a process.
enum class Streams : std::uint32_t { separate, merged_output, terminal };

// The `value` of a reply.
enum class Outcome : std::uint32_t { done, failed, hook_failed };

// The `index` of the stream on which the host takes a service's READY=1.
inline constexpr std::uint8_t readiness_stream = 3;

// The exit status of a process that SIGKILL has ended.
inline constexpr int killed_status = 128 + SIGKILL;

struct Frame {
    enum class Kind : std::uint8_t {
        // About the stream `index`, in both directions.
        data,
        end,
        credit,  // The receiver has room for `value` more bytes.
        broken,  // The receiver takes no more.

        // To the guest.
        request,  // `index` is the Operation.
        signal,   // `value` is its number.
        abandon,  // Nobody waits for the session any more, so its process is to be killed.
        resize,   // `value` is the rows, shifted left by 16, and the columns.

        // From the guest.
        hello,
        warning,
        reply,
        ready,
        exited,  // `value` is the exit status. `index` is 1 if memory ran out.

        // From a command to the stand-in.
        attach,  // The descriptor of the stream `index` is attached.
        helper,  // The helper `index` has the PID `value`.
        commit,  // The container now outlives the command that creates it. `value` is the memory
                 // limit in MiB that the stand-in may run into to report an OOM kill, or 0.

        // From the guest, before the reply to `inspect`. See GuestLayer.
        layer,
    };

    Kind kind = Kind::data;
    std::uint8_t index = 0;
    SessionId session = 0;
    std::uint32_t value = 0;
    std::string_view payload;
};

inline constexpr size_t header_size = 16;
// A reply of this size still fits into one datagram for the command that asked.
inline constexpr size_t max_guest_payload = size_t{96} << 10;
inline constexpr size_t max_host_payload = size_t{128} << 20;

std::string encode(const Frame& frame);
// The header of `frame`, as if its payload had `size` bytes.
void encode_header(const Frame& frame, size_t size, std::span<char> header);

// The frame at the start of `bytes`, into which it points; nothing if it is incomplete. Throws as
// soon as the header is malformed.
std::optional<Frame> decode(std::string_view bytes, size_t max_payload);

// A row of `inspect` that the guest reports.
struct GuestLayer {
    // It points into `frame`. Throws unless the name is a short word of lowercase letters.
    static GuestLayer decode(const Frame& frame);
    std::string encode() const;

    std::string_view name;
    bool in_force = false;
    std::string_view detail;
};
inline constexpr size_t max_guest_layers = 32;

// Bytes that are appended at one end and consumed at the other. Unlike a string it lets read()
// fill it without clearing the room first, which is slow in an emulated guest.
class ByteQueue {
public:
    std::string_view view() const { return {bytes_.get() + begin_, end_ - begin_}; }
    size_t size() const { return end_ - begin_; }

    // Room for `count` more bytes, of which commit() keeps the first.
    std::span<char> prepare(size_t count);
    void commit(size_t count) { end_ += count; }
    void append(std::string_view bytes);
    void consume(size_t count);

private:
    std::unique_ptr<char[]> bytes_;
    size_t capacity_ = 0;
    size_t begin_ = 0;
    size_t end_ = 0;
};

}  // namespace stockade::vm
