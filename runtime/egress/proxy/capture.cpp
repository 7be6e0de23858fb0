#include "runtime/egress/proxy/capture.hpp"

#include <nftables/libnftables.h>
#include <sched.h>

#include <csignal>

#include "runtime/egress/address.hpp"
#include "runtime/egress/netns.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

// - The table has no `owner` flag: it would vanish with the proxy, and so fail open.
// - `separate` keeps the proxy's connections apart from the redirected ones. Without it a query to
//   the real resolver can take over the tuple of a redirected one, and come back to the proxy.
// - `guard` is the one chain that must hold; the others only make things work, or fail fast.
//   Docker's resolver at 127.0.0.11 would forward any name from outside this namespace. A packet
//   to ourselves from a forged source would make traffic to that source count as a reply.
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
        ip daddr 127.0.0.11 drop
        oif 1 fib saddr type local accept
        ip6 hoplimit 255 icmpv6 type {{ nd-router-solicit, nd-neighbor-solicit, nd-neighbor-advert }} accept
        ip6 hoplimit 1 icmpv6 type mld2-listener-report accept
    }}
    chain no_forwarding {{
        type filter hook forward priority 0; policy drop
    }}
}}
)";

constexpr std::string_view capture_rules = R"(
        meta nfproto {family} udp dport 53 redirect to :{dns}
        meta nfproto {family} tcp dport 53 redirect to :{tcp}
        meta nfproto {family} meta l4proto tcp {elsewhere} redirect to :{tcp}
)";

// Empty if the address is not there.
Fd listen_on(std::string_view loopback, int type) {
    const Endpoint any_port{*Address::parse(loopback)};
    sockaddr_storage address{};
    const socklen_t size = any_port.to_socket(address);
    Fd socket(::socket(any_port.family(), type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!socket || ::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) < 0) {
        if (errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL) return {};
        throw SysError(errno, "listen on {}", loopback);
    }
    if (type == SOCK_STREAM) sys::check(::listen(socket.get(), SOMAXCONN), "listen");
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

// One transaction, so there is no moment with only some of the rules.
void install_rules(const Capture& capture, bool dials_from_host) {
    constexpr std::string_view not_local = "fib daddr type != local";
    std::string redirect = redirections("ipv4", capture.v4, not_local);
    if (capture.v6) {
        // See add_catch_all_routes: there, every IPv6 address counts as local.
        redirect +=
            redirections("ipv6", *capture.v6, dials_from_host ? "ip6 daddr != ::1" : not_local);
    }
    const std::string batch =
        fmt::format(rules, fmt::arg("table", firewall_table), fmt::arg("mark", proxy_mark),
                    fmt::arg("capture", redirect));
    // It lasts until the installer exits, since freeing it would wait for the kernel.
    nft_ctx* nft = ::nft_ctx_new(NFT_CTX_DEFAULT);
    ::nft_ctx_buffer_error(nft);
    if (::nft_run_cmd_from_buffer(nft, batch.c_str()) != 0) {
        const auto lines = text::split(::nft_ctx_get_error_buffer(nft), '\n');
        throw Error("install the firewall, which needs nftables with NAT in the kernel: {}",
                    lines.front());
    }
}

// The listeners go first, each with a message of one byte. Then comes the outcome.
constexpr char done = '+';
constexpr char failed = '-';

[[noreturn]] void install(FdRef netns, bool dials_from_host, FdRef parent) {
    try {
        sys::check(::setns(netns.get(), CLONE_NEWNET), "enter the container's network namespace");
        auto v4 = listen_on("127.0.0.1");
        if (!v4) throw Error("the container's loopback interface is down");
        const Capture capture{std::move(*v4), listen_on("::1")};
        const auto hand_over = [&](const Listeners& listeners) {
            sys::send_message(parent, "d", listeners.dns);
            sys::send_message(parent, "t", listeners.tcp);
        };
        hand_over(capture.v4);
        if (capture.v6) hand_over(*capture.v6);
        if (dials_from_host) add_catch_all_routes(capture.v6.has_value());
        install_rules(capture, dials_from_host);
        sys::send_message(parent, {&done, 1});
    } catch (const std::exception& error) {
        log::attempt([&] { sys::send_message(parent, failed + std::string(error.what())); });
    }
    ::_exit(0);
}

}  // namespace

Installer::Installer(FdRef netns, bool dials_from_host) {
    sys::SocketPair pair = sys::make_socket_pair();
    // Nobody waits for the child, whose netlink socket takes the kernel milliseconds to close.
    std::signal(SIGCHLD, SIG_IGN);
    if (sys::check(::fork(), "fork") == 0) install(netns, dials_from_host, pair.second);
    child_ = std::move(pair.first);
}

Installer::~Installer() {
    for (char byte = 0; child_ && ::read(child_.get(), &byte, 1) > 0;) {
    }
}

Capture Installer::finish() {
    std::vector<Fd> sockets;
    for (char text[4096];;) {
        sys::Received message = sys::receive_message(child_, text);
        if (message.size == 0) throw Error("install the firewall: the installer died");
        if (text[0] == failed) throw Error("{}", std::string_view(text + 1, message.size - 1));
        if (text[0] == done) break;
        sockets.push_back(std::move(message.attached));
    }
    child_.reset();
    Capture capture{{std::move(sockets.at(0)), std::move(sockets.at(1))}};
    if (sockets.size() > 2) capture.v6 = {std::move(sockets.at(2)), std::move(sockets.at(3))};
    return capture;
}

}  // namespace stockade::egress
