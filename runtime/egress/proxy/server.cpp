#include "runtime/egress/proxy/server.hpp"

#include <netinet/in.h>
#include <sys/resource.h>

#include "runtime/egress/limits.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::egress {
namespace {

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

Server::Server(Services& services, Capture capture)
    : services_(services),
      dns_(services, capture.v6.has_value()),
      max_connections_(connection_limit()) {
    if (!services.network.outbound_socket(AF_INET, SOCK_STREAM)) {
        throw SysError(errno, "mark the proxy's sockets");
    }
    if (const auto& docker = services.launch.resolvers.docker) {
        services.docker_resolver.emplace(services.network, std::vector{*docker},
                                         std::vector<std::string>());
    }
    const auto listen = [&](Listeners& listeners, int family) {
        spawn(services.network.executor, dns_.serve_datagrams(std::move(listeners.dns)));
        spawn(services.network.executor, accept_from(std::move(listeners.tcp), family));
    };
    listen(capture.v4, AF_INET);
    if (capture.v6) listen(*capture.v6, AF_INET6);
    if (capture.guest_v6) listen(*capture.guest_v6, AF_INET6);
}

void Server::recheck() {
    for (Slot& slot : slots_) slot.connection.recheck();
}

void Server::end_all() {
    for (Slot& slot : slots_) slot.connection.end();
}

Task<> Server::accept_from(Fd listener, int family) {
    Descriptor descriptor(services_.network.executor, listener.release());
    Timer pause(services_.network.executor);
    for (;;) {
        co_await readable(descriptor);
        for (int i = 0; i < batch; ++i) {
            Fd socket(::accept4(descriptor.native_handle(), nullptr, nullptr,
                                SOCK_NONBLOCK | SOCK_CLOEXEC));
            if (!socket) {
                // Short of memory or descriptors, the listener stays readable.
                if (errno != EAGAIN) co_await wait(pause, after_ms(10));
                break;
            }
            log::attempt([&] { admit(std::move(socket), family); });
        }
    }
}

void Server::admit(Fd socket, int family) {
    const Endpoint dialled = original_destination(socket, family);
    if (!make_room()) {
        const std::string name = services_.synthetic_addresses.name_at(dialled.address);
        services_.log.write({
            .kind = "tcp",
            .name = name,
            .address = name.empty() ? std::optional(dialled.address) : std::nullopt,
            .port = dialled.port,
            .decision = denial("too many connections"),
        });
        TcpStream(services_.network, std::move(socket)).abort();
        return;
    }
    const Executor& executor = services_.network.executor;
    spawn(executor, serve(slots_.emplace(slots_.end(), services_, std::move(socket), dialled)));
    if (!std::exchange(is_ticking_, true)) spawn(executor, tick_while_busy());
}

// At the cap, the oldest dispensable connection is dropped.
bool Server::make_room() {
    if (slots_.size() < max_connections_) return true;
    const auto find_dispensable = [&] {
        return std::ranges::find_if(slots_, [](Slot& s) { return s.connection.is_dispensable(); });
    };
    auto slot = find_dispensable();
    // A client may have left since the last tick. Finding out takes a system call for each.
    if (slot == slots_.end() && after_ms(0) >= next_search_at_) {
        for (Slot& each : slots_) each.connection.check_client();
        slot = find_dispensable();
        if (slot == slots_.end()) next_search_at_ = after_ms(100);
    }
    if (slot == slots_.end()) return false;
    slot->connection.end();
    slot->is_evicted = true;
    evicted_.splice(evicted_.end(), slots_, slot);
    return true;
}

Task<> Server::serve(Slots::iterator slot) {
    try {
        co_await slot->connection.serve(dns_);
    } catch (const std::exception& error) {
        log::debug("{}", error.what());
        slot->connection.end();
    }
    (slot->is_evicted ? evicted_ : slots_).erase(slot);
}

// One timer serves all connections, and an idle proxy has none.
Task<> Server::tick_while_busy() {
    Timer timer(services_.network.executor);
    while (!slots_.empty()) {
        co_await wait(timer, after_ms(1000));
        for (Slot& slot : slots_) log::attempt([&] { slot.connection.tick(); });
    }
    is_ticking_ = false;
}

}  // namespace stockade::egress
