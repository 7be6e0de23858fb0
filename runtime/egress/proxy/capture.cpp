#include "runtime/egress/proxy/capture.hpp"

#include <netinet/in.h>

#include "runtime/egress/address.hpp"
#include "runtime/egress/netns.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/guest_tap.hpp"

namespace stockade::egress {
namespace {

// Empty if the namespace lacks the address, unless it is the tap's, which comes later.
Fd listen_on(std::string_view loopback, int type) {
    const Endpoint any_port{*Address::parse(loopback)};
    sockaddr_storage address{};
    const socklen_t size = any_port.to_socket(address);
    Fd socket(::socket(any_port.family(), type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (const int on = 1; socket && loopback == sys::guest_tap::ipv6) {
        sys::check(::setsockopt(socket.get(), SOL_IP, IP_FREEBIND, &on, sizeof on),
                   "listen for a VM");
    }
    if (!socket || ::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) < 0) {
        if (errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL) return {};
        throw SysError(errno, "listen on {}", loopback);
    }
    if (type == SOCK_STREAM) sys::check(::listen(socket.get(), SOMAXCONN), "listen");
    // Room for a burst of thousands of lookups. Only the host's root may exceed net.core.rmem_max.
    constexpr int room = 2 << 20;
    if (type == SOCK_DGRAM &&
        ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room) < 0) {
        ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
    }
    return socket;
}

// Adds both sockets of a Listeners, or neither.
bool add_listeners(std::vector<Fd>& sockets, std::string_view loopback) {
    Listeners listeners{listen_on(loopback, SOCK_DGRAM), listen_on(loopback, SOCK_STREAM)};
    if (!listeners.dns || !listeners.tcp) return false;
    sockets.push_back(std::move(listeners.dns));
    sockets.push_back(std::move(listeners.tcp));
    return true;
}

Endpoint endpoint_of(FdRef socket) {
    sockaddr_storage storage{};
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    sys::check(::getsockname(socket.get(), address, &size), "find a listener's port");
    return Endpoint::from_socket(address);
}

Firewall::Target target_of(const Listeners& listeners) {
    return {endpoint_of(listeners.dns), endpoint_of(listeners.tcp)};
}

}  // namespace

Capture Capture::open(FdRef netns, const Launch& launch) {
    std::vector<Fd> sockets = open_inside(netns, [&](std::vector<Fd>& opened) {
        if (!add_listeners(opened, "127.0.0.1")) {
            throw Error("the container's loopback interface is down");
        }
        const bool has_ipv6 = add_listeners(opened, "::1");
        if (has_ipv6 && launch.serves_vm) add_listeners(opened, sys::guest_tap::ipv6);
        if (launch.policies.dials_from_host()) add_catch_all_routes(has_ipv6);
    });
    Capture capture{{std::move(sockets.at(0)), std::move(sockets.at(1))}};
    if (sockets.size() > 2) capture.v6 = {std::move(sockets.at(2)), std::move(sockets.at(3))};
    if (sockets.size() > 4) capture.guest_v6 = {std::move(sockets.at(4)), std::move(sockets.at(5))};
    return capture;
}

Firewall Capture::firewall(const Launch& launch) const {
    Firewall firewall{.for_processes = {target_of(v4)},
                      .has_catch_all_routes = launch.policies.dials_from_host()};
    if (launch.serves_vm) firewall.for_guest = firewall.for_processes;
    if (v6) firewall.for_processes.push_back(target_of(*v6));
    if (guest_v6) firewall.for_guest.push_back(target_of(*guest_v6));
    return firewall;
}

std::vector<FdRef> Capture::descriptors() const {
    std::vector<FdRef> all{v4.dns, v4.tcp};
    for (const auto* pair : {&v6, &guest_v6}) {
        if (*pair) all.insert(all.end(), {(*pair)->dns, (*pair)->tcp});
    }
    return all;
}

}  // namespace stockade::egress
