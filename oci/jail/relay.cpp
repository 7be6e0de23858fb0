#include "oci/jail/relay.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"

namespace stockade::oci {
namespace {

// Each takes two of the usual 1024 descriptors. Further connections wait in the listener's queue.
constexpr size_t max_connections = 480;
constexpr size_t chunk_size = 65536;
constexpr int grace_ms = 2000;

using AttachCall = int (*)(int, const sockaddr*, socklen_t);

// `call` is bind or connect.
int at_loopback(AttachCall call, FdRef socket, int family, std::uint16_t port) {
    const sockaddr_in v4{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const sockaddr_in6 v6{AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT};
    return family == AF_INET
               ? call(socket.get(), reinterpret_cast<const sockaddr*>(&v4), sizeof v4)
               : call(socket.get(), reinterpret_cast<const sockaddr*>(&v6), sizeof v6);
}

Fd make_socket(int family) {
    return Fd(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void switch_on(FdRef socket, int level, int option) {
    const int on = 1;
    ::setsockopt(socket.get(), level, option, &on, sizeof on);
}

// One direction of a connection.
struct Flow {
    bool wants_input() const { return pending.empty() && !ended; }

    // Copies what it can without waiting. Returns false if the sender has reset the connection.
    bool copy(FdRef from, FdRef to) {
        if (wants_input()) {
            char chunk[chunk_size];
            const ssize_t count = ::recv(from.get(), chunk, sizeof chunk, 0);
            if (count < 0) return errno == EAGAIN;
            pending.assign(chunk, count);
            ended = count == 0;
            if (ended) ::shutdown(to.get(), SHUT_WR);
        }
        if (pending.empty()) return true;
        const ssize_t count = ::send(to.get(), pending.data(), pending.size(), MSG_NOSIGNAL);
        if (count >= 0) {
            pending.erase(0, count);
        } else if (errno != EAGAIN) {
            // The receiver's last answer may still be on its way in the other direction.
            *this = {.ended = true};
        }
        return true;
    }

    std::string pending;
    bool ended = false;
};

class Connection {
public:
    Connection(Fd client, std::uint16_t port) : client_(std::move(client)), port_(port) {
        // The sender has already batched its data, so Nagle's algorithm would only add delay.
        switch_on(client_, IPPROTO_TCP, TCP_NODELAY);
        dial();
    }

    // Adds two entries.
    void watch(std::vector<pollfd>& watched) const {
        const auto add = [&](FdRef socket, bool input, bool output) {
            const auto events = static_cast<short>((input ? POLLIN : 0) | (output ? POLLOUT : 0));
            watched.push_back({events != 0 ? socket.get() : -1, events, 0});
        };
        add(client_, connected_ && request_.wants_input(), !response_.pending.empty());
        add(server_, connected_ && response_.wants_input(),
            !connected_ || !request_.pending.empty());
    }

    void advance() {
        if (!connected_) {
            int error = 0;
            socklen_t size = sizeof error;
            ::getsockopt(server_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
            // A server that accepts, answers and closes at once has already reset the connection.
            connected_ = error != ECONNREFUSED && error != ETIMEDOUT;
            if (!connected_) return dial();
        }
        if (!request_.copy(client_, server_) || !response_.copy(server_, client_)) reset();
    }

    bool is_over() const { return !client_ || (request_.ended && response_.ended); }
    bool has_sent_all(JailSide side) const {
        return (side == JailSide::client ? request_ : response_).ended;
    }

private:
    // A server that listens on "localhost" may have chosen either family.
    void dial() {
        while (families_tried_ < 2) {
            const int family = families_tried_++ == 0 ? AF_INET : AF_INET6;
            server_ = make_socket(family);
            switch_on(server_, IPPROTO_TCP, TCP_NODELAY);
            if (at_loopback(::connect, server_, family, port_) == 0 || errno == EINPROGRESS) return;
        }
        reset();
    }

    // A plain close would make a broken transfer look complete.
    void reset() {
        const linger at_once{1, 0};
        for (Fd* socket : {&client_, &server_}) {
            ::setsockopt(socket->get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
            socket->reset();
        }
    }

    Fd client_;
    Fd server_;
    std::uint16_t port_;
    int families_tried_ = 0;
    bool connected_ = false;
    Flow request_;
    Flow response_;
};

// Returns false if a connection had to be left waiting.
bool accept_waiting(std::span<const Route> routes, std::vector<Connection>& connections) {
    for (const Route& route : routes) {
        for (;;) {
            if (connections.size() >= max_connections) return false;
            Fd client(
                ::accept4(route.listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
            if (!client && errno == EAGAIN) break;
            if (!client) return false;
            connections.emplace_back(std::move(client), route.target);
        }
    }
    return true;
}

}  // namespace

void relay_connections(std::span<const Route> routes, JailSide side, FdRef stop) {
    std::vector<Connection> connections;
    std::optional<std::int64_t> deadline;
    for (std::vector<pollfd> watched;; watched.clear()) {
        const bool has_room = accept_waiting(routes, connections);
        std::erase_if(connections, [&](const Connection& connection) {
            return connection.is_over() || (deadline && connection.has_sent_all(side));
        });
        if (deadline && (connections.empty() || sys::monotonic_ms() > *deadline)) return;

        for (const Connection& connection : connections) connection.watch(watched);
        if (has_room) {
            for (const Route& route : routes) watched.push_back({route.listener.get(), POLLIN, 0});
        }
        watched.push_back({deadline ? -1 : stop.get(), POLLIN, 0});
        const int timeout_ms = has_room && !deadline ? -1 : 50;
        sys::check(sys::retry([&] { return ::poll(watched.data(), watched.size(), timeout_ms); }),
                   "poll");
        for (size_t i = 0; i < connections.size(); ++i) {
            if ((watched[2 * i].revents | watched[2 * i + 1].revents) != 0)
                connections[i].advance();
        }
        if (watched.back().revents != 0) deadline = sys::monotonic_ms() + grace_ms;
    }
}

Fd listen_on_loopback(int family, std::uint16_t port) {
    Fd socket = make_socket(family);
    if (socket) switch_on(socket, SOL_SOCKET, SO_REUSEADDR);
    if (socket && at_loopback(::bind, socket, family, port) == 0 &&
        ::listen(socket.get(), SOMAXCONN) == 0) {
        return socket;
    }
    if (family == AF_INET6 && (errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL)) return {};
    throw SysError(errno, "listen on {}:{}", family == AF_INET ? "127.0.0.1" : "[::1]", port);
}

}  // namespace stockade::oci
