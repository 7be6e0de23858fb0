#include "runtime/egress/proxy/capture.hpp"

#include <netinet/in.h>
#include <nftables/libnftables.h>
#include <sched.h>

#include "runtime/egress/address.hpp"
#include "runtime/egress/netns.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/guest_tap.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

// - The table has no `owner` flag: it would vanish with the proxy, and so fail open.
// - `separate` keeps the proxy's connections apart from the redirected ones. Without it a query to
//   the real resolver can take over the tuple of a redirected one, and come back to the proxy.
// - `guard` is the one chain that must hold; the others only make things work, or fail fast.
//   Docker's resolver at 127.0.0.11 would forward any name from outside this namespace. A packet
//   to ourselves from a forged source would make traffic to that source count as a reply.
// - A micro-VM's packets arrive on its tap. They get to the proxy or answer an inbound connection,
//   and are otherwise not forwarded, whatever the guest does to its own network. The name alone
//   proves nothing, since a plain container can ask its engine for an interface of that name.
constexpr std::string_view rules = R"(
add table inet {table}
delete table inet {table}
table inet {table} {{
    chain separate {{
        type filter hook output priority -300
        meta mark {mark} ct original zone set {mark}
    }}
    chain capture {{
        type nat hook output priority -150
        meta mark {mark} return
        {capture}
    }}
    chain capture_guest {{
        type nat hook prerouting priority -150
        iifname "{tap}" meta iifkind "tun" ip saddr {aliases4} goto to_proxy
        iifname "{tap}" meta iifkind "tun" ip6 saddr {aliases6} goto to_proxy
    }}
    chain to_proxy {{
        {capture_guest}
    }}
    chain to_guest {{
        meta oifkind "tun" ip daddr {aliases4} accept
        meta oifkind "tun" ip6 daddr {aliases6} accept
    }}
    chain refuse {{
        type filter hook output priority 200
        meta mark {mark} accept
        fib daddr type local accept
        ct direction original meta l4proto tcp reject with tcp reset
    }}
    chain guard {{
        type filter hook postrouting priority 300; policy drop
        meta mark {mark} accept
        ct direction reply accept
        oifname "{tap}" jump to_guest
        ip daddr 127.0.0.11 drop
        oif 1 fib saddr type local accept
        ip6 hoplimit 255 icmpv6 type {{ nd-router-solicit, nd-neighbor-solicit, nd-neighbor-advert }} accept
        ip6 hoplimit 1 icmpv6 type mld2-listener-report accept
    }}
    chain no_forwarding {{
        type filter hook forward priority 0; policy drop
        iifname != "{tap}" oifname "{tap}" jump to_guest
        iifname "{tap}" ct direction reply accept
    }}
}}
)";

constexpr std::string_view capture_rules = R"(
        meta nfproto {family} udp dport 53 redirect to :{dns}
        meta nfproto {family} tcp dport 53 redirect to :{tcp}
        meta nfproto {family} meta l4proto tcp {elsewhere} redirect to :{tcp}
)";

constexpr std::string_view guest_rules = R"(
        meta nfproto {family} udp dport 53 dnat {ip} to {address}:{dns}
        meta nfproto {family} meta l4proto tcp dnat {ip} to {address}:{tcp}
)";

// Empty if the address is not there. The tap's may come later.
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

std::optional<Listeners> listen_on(std::string_view loopback) {
    Listeners listeners{listen_on(loopback, SOCK_DGRAM), listen_on(loopback, SOCK_STREAM)};
    return listeners.dns && listeners.tcp ? std::optional(std::move(listeners)) : std::nullopt;
}

std::uint16_t port_of(FdRef socket) {
    sockaddr_storage storage{};
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    sys::check(::getsockname(socket.get(), address, &size), "find a listener's port");
    return Endpoint::from_socket(address).port;
}

std::string redirections(std::string_view family, const Listeners& to, std::string_view elsewhere) {
    return fmt::format(capture_rules, fmt::arg("family", family), fmt::arg("dns", port_of(to.dns)),
                       fmt::arg("tcp", port_of(to.tcp)), fmt::arg("elsewhere", elsewhere));
}

std::string guest_redirections(const Listeners& to, bool is_ipv6) {
    const std::string address = is_ipv6 ? fmt::format("[{}]", sys::guest_tap::ipv6) : "127.0.0.1";
    return fmt::format(guest_rules, fmt::arg("family", is_ipv6 ? "ipv6" : "ipv4"),
                       fmt::arg("ip", is_ipv6 ? "ip6" : "ip"), fmt::arg("address", address),
                       fmt::arg("dns", port_of(to.dns)), fmt::arg("tcp", port_of(to.tcp)));
}

// One transaction, so there is no moment with only some of the rules.
void install_rules(const Capture& capture, bool dials_from_host) {
    constexpr std::string_view not_local = "fib daddr type != local";
    std::string redirect = redirections("ipv4", capture.v4, not_local);
    if (capture.v6) {
        // See add_catch_all_routes: there, every IPv6 address counts as local.
        redirect +=
            redirections("ipv6", *capture.v6, dials_from_host ? "ip6 daddr != ::1" : not_local);
    }
    std::string from_guest = guest_redirections(capture.v4, false);
    if (capture.guest_v6) from_guest += guest_redirections(*capture.guest_v6, true);
    const std::string batch = fmt::format(
        rules, fmt::arg("table", firewall_table), fmt::arg("mark", proxy_mark),
        fmt::arg("capture", redirect), fmt::arg("tap", sys::guest_tap::name),
        fmt::arg("aliases4", sys::guest_tap::ipv4_aliases),
        fmt::arg("aliases6", sys::guest_tap::ipv6_aliases), fmt::arg("capture_guest", from_guest));
    // It lasts until the installer exits, since freeing it would wait for the kernel.
    nft_ctx* nft = ::nft_ctx_new(NFT_CTX_DEFAULT);
    ::nft_ctx_buffer_error(nft);
    if (::nft_run_cmd_from_buffer(nft, batch.c_str()) != 0) {
        const auto lines = text::split(::nft_ctx_get_error_buffer(nft), '\n');
        throw Error("install the firewall, which needs nftables with NAT in the kernel: {}",
                    lines.front());
    }
}

// Returns the listeners: DNS and TCP for IPv4, then two more pairs if IPv6 is on.
sys::ChildTask::Result install(FdRef netns, bool dials_from_host) {
    sys::check(::setns(netns.get(), CLONE_NEWNET), "enter the container's network namespace");
    auto v4 = listen_on("127.0.0.1");
    if (!v4) throw Error("the container's loopback interface is down");
    Capture capture{std::move(*v4), listen_on("::1")};
    if (capture.v6) capture.guest_v6 = listen_on(sys::guest_tap::ipv6);
    if (dials_from_host) add_catch_all_routes(capture.v6.has_value());
    install_rules(capture, dials_from_host);
    sys::ChildTask::Result result;
    const auto add = [&](Listeners& listeners) {
        result.descriptors.push_back(std::move(listeners.dns));
        result.descriptors.push_back(std::move(listeners.tcp));
    };
    add(capture.v4);
    if (capture.v6) add(*capture.v6);
    if (capture.guest_v6) add(*capture.guest_v6);
    return result;
}

}  // namespace

std::vector<FdRef> Capture::descriptors() const {
    std::vector<FdRef> all{v4.dns, v4.tcp};
    for (const auto* pair : {&v6, &guest_v6}) {
        if (*pair) all.insert(all.end(), {(*pair)->dns, (*pair)->tcp});
    }
    return all;
}

// The child is not reaped, since the kernel takes milliseconds to close its netlink socket.
Installer::Installer(FdRef netns, bool dials_from_host)
    : child_([&](FdRef) { return install(netns, dials_from_host); }, {.reap = false}) {}

Capture Installer::finish() {
    std::vector<Fd> sockets = child_.finish().descriptors;
    Capture capture{{std::move(sockets.at(0)), std::move(sockets.at(1))}};
    if (sockets.size() > 2) capture.v6 = {std::move(sockets.at(2)), std::move(sockets.at(3))};
    if (sockets.size() > 4) capture.guest_v6 = {std::move(sockets.at(4)), std::move(sockets.at(5))};
    return capture;
}

}  // namespace stockade::egress
