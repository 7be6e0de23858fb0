#include "runtime/egress/proxy/stream.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "runtime/egress/limits.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::egress {
namespace {

constexpr size_t read_size = size_t{128} << 10;

void set_option(int socket, int level, int name, int value) {
    sys::check(::setsockopt(socket, level, name, &value, sizeof value), "set up a socket");
}

int connect_errno(int socket, const Endpoint& target) {
    sockaddr_storage address{};
    const socklen_t size = target.to_socket(address);
    return ::connect(socket, reinterpret_cast<sockaddr*>(&address), size) < 0 ? errno : 0;
}

std::shared_ptr<Descriptor> watch(const Executor& executor, Fd socket) {
    auto descriptor = std::make_shared<Descriptor>(executor, socket.get());
    socket.release();
    return descriptor;
}

Task<> copy_or_abort(Stream& source, Stream& sink) {
    try {
        co_await source.copy_to(sink);
        co_await sink.finish();
    } catch (const std::exception&) {
        source.socket().abort();
        sink.socket().abort();
    }
}

}  // namespace

// Unlike std::exchange, this leaves no memory allocated.
std::string Stream::take_input() {
    std::string taken;
    taken.swap(input);
    return taken;
}

Task<> Stream::copy_to(Stream& sink) {
    for (bool more = true; more;) {
        co_await sink.write(take_input());
        more = co_await read();
    }
}

Task<> join_streams(Stream& first, Stream& second) {
    return run_both(copy_or_abort(first, second), copy_or_abort(second, first));
}

Task<bool> read_until(TcpStream& stream, Deadline deadline) {
    stream.set_deadline(deadline);
    bool has_read = false;
    try {
        has_read = co_await stream.read();
    } catch (const Error&) {
        has_read = false;
    }
    stream.set_deadline(never);
    co_return has_read;
}

// Closing a socket with unread input resets it, and the client could lose what it was last sent.
Task<> answer_and_close(Stream& client, std::string answer) {
    co_await client.write(std::move(answer));
    co_await client.finish();
    const Deadline deadline = after_ms(limits::brief_wait_ms);
    for (bool more = true; more; client.socket().input.clear()) {
        more = co_await read_until(client.socket(), deadline);
    }
}

Network::Network(const Executor& loop, std::uint32_t packet_mark)
    : executor(loop), mark(packet_mark), scratch(read_size, '\0') {
    sys::Pipe pipe = sys::make_pipe();
    pipe_reader = std::move(pipe.reader);
    pipe_writer = std::move(pipe.writer);
    // A user who is over the limit on pipe memory keeps a smaller one, which is only slower.
    ::fcntl(pipe_writer.get(), F_SETPIPE_SZ, static_cast<int>(SocketBuffers::large_portion));
}

Fd Network::outbound_socket(int family, int type) const {
    Fd socket(::socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (socket && mark != 0 &&
        ::setsockopt(socket.get(), SOL_SOCKET, SO_MARK, &mark, sizeof mark) < 0) {
        return {};
    }
    return socket;
}

TcpStream::TcpStream(Network& network, Fd socket)
    : network_(network),
      descriptor_(watch(network.executor, std::move(socket))),
      buffers_(network.buffer_budget, FdRef(fd())),
      timer_(network.executor) {
    set_option(fd(), IPPROTO_TCP, TCP_NODELAY, 1);
    // A peer that has vanished must not keep its slot for ever.
    set_option(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd(), IPPROTO_TCP, TCP_KEEPIDLE, 60);
}

std::unique_ptr<TcpStream> TcpStream::connect(Network& network, const Endpoint& target) {
    Fd socket = network.outbound_socket(target.family(), SOCK_STREAM);
    if (!socket) throw SysError(errno, "connect");
    SocketBuffers::prepare(network.buffer_budget, socket);
    const int failure = connect_errno(socket.get(), target);
    if (failure != 0 && failure != EINPROGRESS) throw SysError(failure, "connect");
    return std::make_unique<TcpStream>(network, std::move(socket));
}

int TcpStream::connect_result(const Endpoint& target) {
    const int result = connect_errno(fd(), target);
    return result == EISCONN ? 0 : result;
}

void TcpStream::call_when_connected(std::function<void()> action) {
    call_when_writable(*descriptor_, std::move(action));
}

bool TcpStream::may_read() const {
    if (is_aborted()) throw SysError(ECONNABORTED, "read");
    if (stopped_reading_) return false;
    if (deadline_ != never && after_ms(0) >= deadline_) throw SysError(ETIMEDOUT, "read");
    return true;
}

Task<bool> TcpStream::read() {
    while (may_read()) {
        co_await readable(*descriptor_);
        if (!may_read()) break;
        std::string& scratch = network_.scratch;
        const ssize_t size =
            ::recv(fd(), scratch.data(), std::min(scratch.size(), buffers_.portion()), 0);
        if (size < 0 && errno == EAGAIN) continue;
        input.append(scratch, 0, sys::check(size, "read"));
        bytes_read_ += size;
        buffers_.note_traffic(size);
        co_return size > 0;
    }
    co_return false;
}

Task<> TcpStream::write(std::string bytes) {
    for (std::string_view rest = bytes; !rest.empty();) {
        if (is_aborted()) throw SysError(ECONNABORTED, "write");
        const ssize_t size = ::send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL);
        if (size < 0 && errno == EAGAIN) {
            co_await writable(*descriptor_);
            continue;
        }
        rest.remove_prefix(sys::check(size, "write"));
        bytes_written_ += size;
        buffers_.note_traffic(size);
    }
    // If the peer has stalled, the writer waits here with nothing in hand.
    std::string().swap(bytes);
    if (!buffers_.are_large()) co_await writable(*descriptor_);
}

Task<> TcpStream::finish() {
    // It fails only if the peer is gone, which the other direction finds out for itself.
    ::shutdown(fd(), SHUT_WR);
    co_return;
}

void TcpStream::set_deadline(Deadline deadline) {
    deadline_ = deadline;
    if (deadline == never) {
        timer_.cancel();
        return;
    }
    // A millisecond late, so that may_read() finds the deadline passed despite rounding.
    call_at(timer_, deadline + 1, [weak = std::weak_ptr(descriptor_)] {
        if (const auto descriptor = weak.lock(); descriptor && descriptor->is_open()) {
            descriptor->cancel();
        }
    });
}

void TcpStream::stop_reading() {
    stopped_reading_ = true;
    if (!is_aborted()) descriptor_->cancel();
}

void TcpStream::abort() {
    if (is_aborted()) return;
    const linger reset{.l_onoff = 1, .l_linger = 0};
    ::setsockopt(fd(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    boost::system::error_code ignored;
    descriptor_->close(ignored);
}

void TcpStream::acknowledge_now() {
    set_option(fd(), IPPROTO_TCP, TCP_QUICKACK, 1);
}

void TcpStream::release_idle_buffers() {
    if (!is_aborted()) buffers_.release_if_idle();
}

TcpStream::Peer TcpStream::peer() {
    if (is_aborted()) return Peer::gone;
    std::uint8_t state = 0;  // The first member of tcp_info.
    socklen_t size = sizeof state;
    ::getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &state, &size);
    if (state == TCP_ESTABLISHED) return Peer::open;
    int failure = 0;
    size = sizeof failure;
    ::getsockopt(fd(), SOL_SOCKET, SO_ERROR, &failure, &size);
    if (failure != 0) return Peer::gone;
    // A peer's kernel forgets a closed socket after a minute, and then resets the next probe.
    if (!std::exchange(probes_often_, true)) {
        set_option(fd(), IPPROTO_TCP, TCP_KEEPINTVL, 5);
        set_option(fd(), IPPROTO_TCP, TCP_KEEPIDLE, 5);
    }
    return Peer::finished;
}

// Writes the `count` bytes that are in the shared pipe, and returns those that did not fit.
std::string TcpStream::splice_out(size_t count) {
    const int pipe = network_.pipe_reader.get();
    const ssize_t moved = ::splice(pipe, nullptr, fd(), nullptr, count, SPLICE_F_NONBLOCK);
    const int failure = moved < 0 && errno != EAGAIN ? errno : 0;
    const size_t written = std::max<ssize_t>(moved, 0);
    bytes_written_ += written;
    std::string rest(count - written, '\0');
    // Bytes left in the pipe would go to another connection.
    if (!rest.empty() && ::read(pipe, rest.data(), rest.size()) != std::ssize(rest)) std::abort();
    if (failure != 0) throw SysError(failure, "write");
    buffers_.note_traffic(written);
    return rest;
}

Task<> TcpStream::copy_to(Stream& sink) {
    TcpStream& tcp = sink.socket();
    if (&tcp != &sink) co_return co_await Stream::copy_to(sink);
    for (;;) {
        if (!input.empty() || !tcp.buffers_.are_large()) {
            co_await tcp.write(take_input());
            if (tcp.buffers_.are_large()) co_await writable(*tcp.descriptor_);
        }
        if (!may_read()) co_return;
        co_await readable(*descriptor_);
        if (!may_read()) co_return;
        const ssize_t size = ::splice(fd(), nullptr, network_.pipe_writer.get(), nullptr,
                                      buffers_.portion(), SPLICE_F_NONBLOCK);
        if (size == 0 || (size < 0 && errno == EAGAIN)) {
            // splice also stops at urgent data, which an ordinary read steps over.
            const bool more = co_await read();
            if (!more) co_return;
            continue;
        }
        bytes_read_ += sys::check(size, "read");
        buffers_.note_traffic(size);
        input = tcp.splice_out(size);
    }
}

}  // namespace stockade::egress
