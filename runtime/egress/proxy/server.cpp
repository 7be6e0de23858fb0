#include "runtime/egress/proxy/server.hpp"

#include <netinet/in.h>
#include <sys/resource.h>

#include "runtime/egress/limits.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::egress {
namespace {

constexpr std::uint16_t dns_port = 53;
constexpr int batch = 32;  // From one listener, before the others are served.

size_t connection_limit() {
    constexpr rlim_t reserved = 64;
    rlimit files{};
    sys::check(::getrlimit(RLIMIT_NOFILE, &files), "read the limit on open files");
    return std::min<size_t>(limits::connections,
                            (std::max(files.rlim_cur, 2 * reserved) - reserved) / 2);
}

// Where the client was going before the firewall redirected it.
Endpoint original_destination(FdRef socket, int family) {
    constexpr int original_dst = 80;  // SO_ORIGINAL_DST and IP6T_SO_ORIGINAL_DST
    sockaddr_storage address{};
    socklen_t size = sizeof address;
    sys::check(::getsockopt(socket.get(), family == AF_INET ? SOL_IP : SOL_IPV6, original_dst,
                            &address, &size),
               "find a connection's destination");
    return Endpoint::from_socket(reinterpret_cast<sockaddr*>(&address));
}

}  // namespace

Server::Server(Loop& loop, const Launch& launch, SecretStore& secrets, Authority& authority,
               AuditLog& log, Capture capture)
    : capture_(std::move(capture)),
      network_(loop, launch.policies.dials_from_host() ? 0 : proxy_mark),
      resolver_(network_, launch.resolvers),
      names_(launch, resolver_, log, capture_.v6.has_value()),
      services_{launch.policies, network_, resolver_, names_, secrets, authority, log},
      max_clients_(connection_limit()) {
    if (!network_.outbound_socket(AF_INET, SOCK_STREAM)) {
        throw SysError(errno, "mark the proxy's sockets");
    }
    listening_.push_back(serve_dns_datagrams(capture_.v4.dns));
    listening_.push_back(accept_from(capture_.v4.tcp, AF_INET));
    if (capture_.v6) {
        listening_.push_back(serve_dns_datagrams(capture_.v6->dns));
        listening_.push_back(accept_from(capture_.v6->tcp, AF_INET6));
    }
}

Task<> Server::accept_from(FdRef listener, int family) {
    Watch watch(network_.loop, listener);
    for (;;) {
        co_await watch.readable();
        finished_.clear();
        for (int i = 0; i < batch; ++i) {
            Fd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
            if (!socket) {
                // Short of memory or descriptors, the listener stays readable.
                if (errno != EAGAIN) co_await network_.loop.until(after_ms(10));
                break;
            }
            log::attempt([&] { admit(std::move(socket), family); });
        }
    }
}

void Server::admit(Fd socket, int family) {
    const Endpoint destination = original_destination(socket, family);
    if (!make_room()) {
        const std::string* name = names_.name_at(destination.address);
        services_.log.write({
            .kind = "tcp",
            .name = name != nullptr ? *name : "",
            .address = name != nullptr ? std::nullopt : std::optional(destination.address),
            .port = destination.port,
            .decision = {.verdict = Verdict::deny, .reason = "too many connections"},
        });
        TcpStream(network_, std::move(socket)).abort();
        return;
    }
    const auto client = clients_.emplace(clients_.end());
    client->task = serve(client, std::move(socket), destination);
}

// At the cap, the oldest connection that has not reached a server is dropped.
bool Server::make_room() {
    if (clients_.size() < max_clients_) return true;
    const auto idle = std::ranges::find(clients_, false, &Client::is_busy);
    if (idle == clients_.end()) return false;
    clients_.erase(idle);
    return true;
}

Task<> Server::serve(Clients::iterator client, Fd socket, Endpoint destination) {
    try {
        if (destination.port == dns_port) {
            co_await serve_dns_stream(std::move(socket));
        } else {
            Connection connection(services_, std::move(socket), destination);
            co_await connection.serve(client->is_busy);
        }
    } catch (const std::exception& error) {
        log::debug("{}", error.what());
    }
    finished_.splice(finished_.end(), clients_, client);
}

Task<> Server::serve_dns_stream(Fd socket) {
    TcpStream stream(network_, std::move(socket));
    std::string& input = stream.input;
    const auto framed_size = [&] {
        if (input.size() < 2) return size_t{2};
        return size_t{2} + (static_cast<std::uint8_t>(input[0]) << 8) +
               static_cast<std::uint8_t>(input[1]);
    };
    for (;;) {
        for (const Deadline deadline = after_ms(limits::handshake_ms);
             input.size() < framed_size();) {
            const bool more = co_await stream.read(deadline);
            if (!more) co_return;
        }
        std::string reply = co_await names_.answer(input.substr(2, framed_size() - 2));
        input.erase(0, framed_size());
        if (reply.empty()) co_return;
        reply = std::string{static_cast<char>(reply.size() >> 8), static_cast<char>(reply.size())} +
                reply;
        co_await stream.write(reply);
    }
}

Task<> Server::serve_dns_datagrams(FdRef socket) {
    Watch watch(network_.loop, socket);
    for (;;) {
        co_await watch.readable();
        answers_.remove_if([](const Task<>& answer) { return answer.done(); });
        for (int i = 0; i < batch; ++i) {
            char query[512];  // Any question fits. The options after it are ignored.
            sockaddr_storage peer{};
            socklen_t peer_size = sizeof peer;
            const ssize_t size = ::recvfrom(socket.get(), query, sizeof query, 0,
                                            reinterpret_cast<sockaddr*>(&peer), &peer_size);
            if (size < 0) break;
            answers_.push_back(answer_datagram(socket, std::string(query, size), peer, peer_size));
        }
    }
}

Task<> Server::answer_datagram(FdRef socket, std::string query, sockaddr_storage peer,
                               socklen_t size) {
    const std::string reply = co_await names_.answer(std::move(query));
    if (reply.empty()) co_return;
    // A reply that is lost is asked for again.
    ::sendto(socket.get(), reply.data(), reply.size(), 0, reinterpret_cast<sockaddr*>(&peer), size);
}

}  // namespace stockade::egress
