#include "runtime/egress/proxy/stream.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::egress {
namespace {

constexpr size_t read_size = size_t{64} << 10;
constexpr int splice_size = 256 << 10;

void set_option(FdRef socket, int level, int name, int value) {
    sys::check(::setsockopt(socket.get(), level, name, &value, sizeof value), "set up a socket");
}

Task<> copy_or_abort(Stream& source, Stream& sink) {
    try {
        co_await source.copy_to(sink);
        co_await sink.finish();
    } catch (const Error&) {
        source.abort();
        sink.abort();
    }
}

}  // namespace

Task<> Stream::copy_to(Stream& sink) {
    for (bool more = true; more;) {
        const std::string bytes = std::exchange(input, {});
        co_await sink.write(bytes);
        more = co_await read(never);
    }
}

Task<> join_streams(Stream& first, Stream& second) {
    const Task<> forward = copy_or_abort(first, second);
    co_await copy_or_abort(second, first);
    co_await forward;
}

Network::Network(Loop& event_loop, std::uint32_t packet_mark)
    : loop(event_loop), mark(packet_mark), scratch(read_size, '\0') {
    sys::Pipe pipe = sys::make_pipe();
    pipe_reader = std::move(pipe.reader);
    pipe_writer = std::move(pipe.writer);
    // A user who is over the limit on pipe memory keeps a smaller one, which is only slower.
    ::fcntl(pipe_writer.get(), F_SETPIPE_SZ, splice_size);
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
    : network_(network), socket_(std::move(socket)), watch_(network.loop, socket_) {
    set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
    // A peer that has vanished must not keep its slot for ever.
    set_option(socket_, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket_, IPPROTO_TCP, TCP_KEEPIDLE, 60);
}

Task<std::unique_ptr<TcpStream>> TcpStream::connect(Network& network, Endpoint target,
                                                    Deadline deadline) {
    sockaddr_storage address{};
    const socklen_t size = target.to_socket(address);
    Fd socket = network.outbound_socket(target.family(), SOCK_STREAM);
    if (!socket || (::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), size) < 0 &&
                    errno != EINPROGRESS)) {
        throw SysError(errno, "connect");
    }
    auto stream = std::make_unique<TcpStream>(network, std::move(socket));
    const bool answered = co_await stream->watch_.writable(deadline);
    int failure = ETIMEDOUT;
    socklen_t length = sizeof failure;
    if (answered) ::getsockopt(stream->socket_.get(), SOL_SOCKET, SO_ERROR, &failure, &length);
    if (failure != 0) throw SysError(failure, "connect");
    co_return stream;
}

Task<bool> TcpStream::read(Deadline deadline) {
    for (;;) {
        // A peer that never pauses would otherwise never meet its deadline.
        bool in_time = after_ms(0) <= deadline;
        if (in_time) in_time = co_await watch_.readable(deadline);
        if (!in_time) throw SysError(ETIMEDOUT, "read");
        std::string& scratch = network_.scratch;
        const ssize_t size = ::recv(socket_.get(), scratch.data(), scratch.size(), 0);
        if (size < 0 && errno == EAGAIN) continue;
        input.append(scratch, 0, sys::check(size, "read"));
        bytes_read_ += size;
        co_return size > 0;
    }
}

Task<> TcpStream::write(std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t size = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
        if (size < 0 && errno == EAGAIN) {
            co_await watch_.writable();
            continue;
        }
        bytes.remove_prefix(sys::check(size, "write"));
        bytes_written_ += size;
    }
}

Task<> TcpStream::finish() {
    // It fails only if the peer is gone, which the other direction finds out for itself.
    ::shutdown(socket_.get(), SHUT_WR);
    co_return;
}

void TcpStream::abort() {
    // Connecting to no address sends a reset, so that the peer cannot take this for a clean end.
    const sockaddr nowhere{.sa_family = AF_UNSPEC};
    static_cast<void>(::connect(socket_.get(), &nowhere, sizeof nowhere));
}

// Writes the `count` bytes that are in the shared pipe, and returns those that did not fit.
std::string TcpStream::splice_out(size_t count) {
    const int pipe = network_.pipe_reader.get();
    const ssize_t moved = ::splice(pipe, nullptr, socket_.get(), nullptr, count, SPLICE_F_NONBLOCK);
    const int failure = moved < 0 && errno != EAGAIN ? errno : 0;
    const size_t written = std::max<ssize_t>(moved, 0);
    bytes_written_ += written;
    std::string rest(count - written, '\0');
    // Bytes left in the pipe would go to another connection.
    if (!rest.empty() && ::read(pipe, rest.data(), rest.size()) != std::ssize(rest)) std::abort();
    if (failure != 0) throw SysError(failure, "write");
    return rest;
}

Task<> TcpStream::copy_to(Stream& sink) {
    auto* tcp = dynamic_cast<TcpStream*>(&sink);
    if (tcp == nullptr) co_return co_await Stream::copy_to(sink);
    for (;;) {
        if (!input.empty()) {
            const std::string bytes = std::exchange(input, {});
            co_await tcp->write(bytes);
            co_await tcp->watch_.writable();
        }
        co_await watch_.readable();
        const ssize_t size = ::splice(socket_.get(), nullptr, network_.pipe_writer.get(), nullptr,
                                      splice_size, SPLICE_F_NONBLOCK);
        if (size == 0 || (size < 0 && errno == EAGAIN)) {
            // splice also stops at urgent data, which an ordinary read steps over.
            const bool more = co_await read(never);
            if (!more) co_return;
            continue;
        }
        bytes_read_ += sys::check(size, "read");
        input = tcp->splice_out(size);
    }
}

}  // namespace stockade::egress
