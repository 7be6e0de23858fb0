#include "runtime/vm/relay.hpp"

#include <algorithm>
#include <climits>

#include "runtime/sys/file.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::vm {
namespace {

using Kind = Frame::Kind;

// With its header, a chunk is two of the largest writes that a virtio serial port takes.
constexpr size_t chunk_size = (size_t{64} << 10) - header_size;
// The largest buffer that an unprivileged process can give to a pipe.
constexpr size_t max_drained = size_t{1} << 20;

bool is_transient(int error) {
    return error == EAGAIN || error == EINTR;
}

bool is_writable(FdRef file) {
    pollfd watch{file.get(), POLLOUT, 0};
    return ::poll(&watch, 1, 0) > 0;
}

// Others share the engine's descriptors, so we must not make them non-blocking.
bool may_block(FdRef file) {
    return (::fcntl(file.get(), F_GETFL) & O_NONBLOCK) == 0 &&
           !S_ISREG(sys::status_of(file).st_mode);
}

template <class Streams>
auto streams_of(Streams& streams, SessionId session) {
    return std::ranges::subrange(streams.lower_bound({session, 0}),
                                 streams.upper_bound({session, UINT8_MAX}));
}

}  // namespace

Relay::Relay(Fd link, size_t max_payload, std::function<void(const Frame&)> on_frame)
    : link_(std::move(link)), max_payload_(max_payload), on_frame_(std::move(on_frame)) {
    make_non_blocking(link_);
}

void Relay::send(const Frame& frame) {
    if (link_) outgoing_.append(encode(frame));
}

void Relay::add_source(SessionId session, std::uint8_t index, Fd file) {
    sources_[{session, index}] = {.file = std::move(file)};
}

void Relay::add_sink(SessionId session, std::uint8_t index, Fd file) {
    const bool blocks = may_block(file);
    sinks_[{session, index}] = {.file = std::move(file), .may_block = blocks};
}

void Relay::drain_sources(SessionId session) {
    for (auto& [key, source] : streams_of(sources_, session)) source.left = max_drained;
}

void Relay::drain_sinks(SessionId session) {
    for (auto& [key, sink] : streams_of(sinks_, session)) sink.ended = true;
    std::erase_if(sinks_, [](const auto& entry) {
        return entry.second.ended && entry.second.pending.size() == 0;
    });
}

bool Relay::has_sources(SessionId session) const {
    return !streams_of(sources_, session).empty();
}

bool Relay::has_sinks(SessionId session) const {
    return !streams_of(sinks_, session).empty();
}

void Relay::drop(SessionId session) {
    for (const auto& [key, sink] : streams_of(sinks_, session)) {
        if (!sink.ended) send({Kind::broken, key.second, session});
    }
    const auto belongs = [&](const auto& entry) { return entry.first.first == session; };
    std::erase_if(sources_, belongs);
    std::erase_if(sinks_, belongs);
}

// While the peer does not read, we stop reading sources and granting credit.
bool Relay::has_room() const {
    return link_ && outgoing_.size() < chunk_size;
}

void Relay::grant_credit() {
    for (auto& [key, sink] : sinks_) {
        const size_t room = stream_window - sink.credit - sink.pending.size();
        if (room < stream_window / 2 || sink.ended || !has_room()) continue;
        send({Kind::credit, key.second, key.first, static_cast<std::uint32_t>(room)});
        sink.credit += room;
    }
}

void Relay::watch(Poller& poller) {
    write_link();
    grant_credit();
    // A source that is drained and empty would never become readable.
    std::erase_if(sources_, [&](const auto& entry) {
        const auto& [key, source] = entry;
        if (!source.left || (*source.left > 0 && sys::await_readable(source.file, 0))) return false;
        send({Kind::end, key.second, key.first});
        return true;
    });
    write_link();

    if (outgoing_.size() > 0) poller.watch(link_, POLLOUT, [] {});
    for (const auto& [key, source] : sources_) {
        if (source.credit == 0 || !has_room()) continue;
        poller.watch(source.file, POLLIN, [this, at = key] { read_source(at); });
    }
    for (const auto& [key, sink] : sinks_) {
        if (sink.pending.size() == 0) continue;
        poller.watch(sink.file, POLLOUT, [this, at = key] { write_sink(at); });
    }
    poller.watch(link_, POLLIN, [this] { read_link(); });
}

void Relay::write_link() {
    while (link_ && outgoing_.size() > 0) {
        const ssize_t count = ::write(link_.get(), outgoing_.view().data(), outgoing_.size());
        if (count < 0 && is_transient(errno)) return;
        // After any other error, reading finds the end of the link.
        outgoing_.consume(count < 0 ? outgoing_.size() : count);
    }
}

void Relay::read_link() {
    const std::span<char> room = incoming_.prepare(chunk_size + header_size);
    const ssize_t count = ::read(link_.get(), room.data(), room.size());
    if (count < 0 && is_transient(errno)) return;
    if (count <= 0) return link_.reset();
    incoming_.commit(count);
    take_frames();
}

void Relay::receive(std::string_view bytes) {
    incoming_.append(bytes);
    take_frames();
}

void Relay::take_frames() {
    while (const auto frame = decode(incoming_.view(), max_payload_)) {
        // An unknown stream is no error: the peer may not yet have seen that we closed it.
        const Key key{frame->session, frame->index};
        if (frame->kind == Kind::data) {
            take_data(key, frame->payload);
        } else if (frame->kind == Kind::end) {
            if (const auto sink = sinks_.find(key); sink != sinks_.end()) sink->second.ended = true;
            write_sink(key);
        } else if (frame->kind == Kind::credit) {
            if (const auto source = sources_.find(key); source != sources_.end()) {
                source->second.credit += frame->value;
            }
        } else if (frame->kind == Kind::broken) {
            sources_.erase(key);
        } else {
            on_frame_(*frame);
        }
        incoming_.consume(header_size + frame->payload.size());
    }
}

void Relay::take_data(const Key& key, std::string_view bytes) {
    const auto found = sinks_.find(key);
    if (found == sinks_.end() || found->second.ended) return;
    Sink& sink = found->second;
    if (bytes.size() > sink.credit)
        throw ProtocolError("a stream has more data than was asked for");
    sink.credit -= bytes.size();
    sink.pending.append(bytes);
    write_sink(key);
}

void Relay::read_source(const Key& key) {
    const auto found = sources_.find(key);
    if (found == sources_.end()) return;
    Source& source = found->second;
    const size_t wanted = std::min<std::uint64_t>(source.credit, chunk_size);
    const std::span<char> room = outgoing_.prepare(header_size + wanted);
    const ssize_t count = ::read(source.file.get(), room.data() + header_size, wanted);
    if (count < 0 && is_transient(errno)) return;
    if (count <= 0) {
        send({Kind::end, key.second, key.first});
        sources_.erase(found);
        return;
    }
    encode_header({Kind::data, key.second, key.first}, count, room);
    outgoing_.commit(header_size + count);
    source.credit -= count;
    if (source.left) *source.left -= std::min<size_t>(*source.left, count);
}

void Relay::write_sink(const Key& key) {
    const auto found = sinks_.find(key);
    if (found == sinks_.end()) return;
    Sink& sink = found->second;
    while (sink.pending.size() > 0) {
        // A pipe that polls as writable takes PIPE_BUF bytes without blocking.
        if (sink.may_block && !is_writable(sink.file)) return;
        const std::string_view bytes =
            sink.pending.view().substr(0, sink.may_block ? PIPE_BUF : stream_window);
        const ssize_t count = ::write(sink.file.get(), bytes.data(), bytes.size());
        if (count < 0 && is_transient(errno)) return;
        if (count < 0) {
            send({Kind::broken, key.second, key.first});
            sinks_.erase(found);
            return;
        }
        sink.pending.consume(count);
    }
    if (sink.ended) sinks_.erase(found);
}

}  // namespace stockade::vm
