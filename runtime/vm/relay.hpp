// One end of the link between a guest and its stand-in. It carries frames and any number of byte
// streams. Each stream has its own flow control, so a slow reader delays no other stream, and no
// peer can make this end buffer more than a fixed amount for each stream that it has added.
#pragma once

#include <functional>
#include <map>
#include <utility>

#include "runtime/sys/fd.hpp"
#include "runtime/vm/frame.hpp"
#include "runtime/vm/poller.hpp"

namespace stockade::vm {

inline constexpr size_t stream_window = size_t{256} << 10;

// The caller must block or ignore SIGPIPE.
class Relay {
public:
    // `on_frame` gets each frame that is not about a stream.
    Relay(Fd link, size_t max_payload, std::function<void(const Frame&)> on_frame);

    // False once the peer has closed the link.
    bool is_open() const { return static_cast<bool>(link_); }
    void send(const Frame& frame);

    // What is read from a source goes to the peer's sink of the same session and index. The peer
    // must have added its end before it reads our next frame.
    void add_source(SessionId session, std::uint8_t index, Fd file);
    void add_sink(SessionId session, std::uint8_t index, Fd file);

    // The session's sources end as soon as they have nothing to read. One that a background
    // process keeps filling ends after a bounded amount.
    void drain_sources(SessionId session);
    // Its sinks end as soon as they have written what has arrived.
    void drain_sinks(SessionId session);
    bool has_sources(SessionId session) const;
    bool has_sinks(SessionId session) const;
    // Closes its streams at once.
    void drop(SessionId session);

    // Sends what can be sent, and adds to `poller`. Its handlers throw if the peer breaks the
    // protocol.
    void watch(Poller& poller);
    // Handles bytes that came over the link.
    void receive(std::string_view bytes);

private:
    using Key = std::pair<SessionId, std::uint8_t>;
    struct Source {
        Fd file;
        std::uint64_t credit = 0;
        std::optional<size_t> left;  // While it is drained: the most that is still read.
    };
    struct Sink {
        Fd file;
        bool may_block = false;
        ByteQueue pending;
        size_t credit = 0;  // What the peer may still send.
        bool ended = false;
    };

    void read_link();
    void write_link();
    void take_frames();
    void take_data(const Key& key, std::string_view bytes);
    void read_source(const Key& key);
    void write_sink(const Key& key);
    void grant_credit();
    bool has_room() const;

    Fd link_;
    size_t max_payload_;
    std::function<void(const Frame&)> on_frame_;
    ByteQueue incoming_;
    ByteQueue outgoing_;
    std::map<Key, Source> sources_;
    std::map<Key, Sink> sinks_;
};

}  // namespace stockade::vm
