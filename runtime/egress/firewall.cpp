// To read these rules in nft's syntax, run `nft list table inet stockade` in a guarded namespace,
// or see tests/integration/test_egress_rules.py.
#include "runtime/egress/firewall.hpp"

#include <netinet/icmp6.h>

#include "runtime/egress/netlink.hpp"
#include "runtime/egress/netns.hpp"
#include "runtime/egress/nftables.hpp"
#include "runtime/sys/guest_tap.hpp"

namespace stockade::egress {
namespace {

using enum nft::Direction;
using enum nft::Interface;
using enum nft::Is;
using enum nft::Side;
namespace tap = sys::guest_tap;

// The table has no `owner` flag: it would vanish with the proxy, and so fail open.
constexpr const char* table_name = "stockade";
constexpr const char* guard_chain = "guard";
constexpr std::uint8_t mld2_listener_report = 143;

Range only(std::string_view address) {
    return {Address::parse(address).value()};
}

std::array<Range, 2> guest_aliases() {
    std::string ipv6 = fmt::format("[{}", tap::ipv6_aliases);
    ipv6.insert(ipv6.find('/'), "]");
    return {Range::parse(tap::ipv4_aliases).value(), Range::parse(ipv6).value()};
}

// Keeps the proxy's connections apart from the redirected ones. Otherwise a query to the real
// resolver can take over the tuple of a redirected one, and come back to the proxy.
void add_separation(nft::Table& table) {
    table.chain("separate", {{"filter", NF_INET_LOCAL_OUT, -300}});
    table.rule().mark(proxy_mark).set_original_zone(proxy_mark);
}

void add_capture(nft::Table& table, const Firewall& firewall) {
    table.chain("capture", {{"nat", NF_INET_LOCAL_OUT, -150}});
    table.rule().mark(proxy_mark).leave_chain();
    for (const auto& [dns, tcp] : firewall.for_processes) {
        const int family = tcp.family();
        table.rule().family(family).protocol(IPPROTO_UDP).to_port(dns_port).redirect(dns.port);
        table.rule().family(family).protocol(IPPROTO_TCP).to_port(dns_port).redirect(tcp.port);
        nft::Rule outbound = table.rule();
        if (family == AF_INET6 && firewall.has_catch_all_routes) {
            // With that route, every IPv6 address counts as local.
            outbound.address(destination, only("::1"), not_equal);
        } else {
            outbound.family(family).local(destination, not_equal);
        }
        outbound.protocol(IPPROTO_TCP).redirect(tcp.port);
    }
}

// A micro-VM's packets arrive on its tap. The name alone proves nothing, since a plain container
// can ask its engine for an interface of that name.
void add_guest_chains(nft::Table& table, const Firewall& firewall) {
    table.chain("to_proxy");
    for (const auto& [dns, tcp] : firewall.for_guest) {
        table.rule().family(dns.family()).protocol(IPPROTO_UDP).to_port(dns_port).translate(dns);
        table.rule().family(tcp.family()).protocol(IPPROTO_TCP).translate(tcp);
    }
    table.chain("capture_guest", {{"nat", NF_INET_PRE_ROUTING, -150}});
    for (const Range& aliases : guest_aliases()) {
        nft::Rule from_guest = table.rule();
        from_guest.name(input, tap::name).kind(input, "tun").address(source, aliases);
        from_guest.jump("to_proxy");
    }
    table.chain("to_guest");
    for (const Range& aliases : guest_aliases()) {
        table.rule().kind(output, "tun").address(destination, aliases).accept();
    }
}

// A connection that was not captured fails at once, instead of timing out at the guard.
void add_refusal(nft::Table& table, bool serves_guest) {
    table.chain("refuse", {{"filter", NF_INET_LOCAL_OUT, 200}});
    table.rule().mark(proxy_mark).accept();
    table.rule().local(destination).accept();
    // A port forwarder dials a local address, which the VM's rules have turned into an alias.
    for (const Range& aliases : guest_aliases()) {
        if (serves_guest) table.rule().address(destination, aliases).accept();
    }
    table.rule().direction(original).protocol(IPPROTO_TCP).reject_with_reset();
}

// Every packet that leaves passes this chain, so it is the one that must hold.
void add_guard(nft::Table& table, bool serves_guest) {
    table.chain(guard_chain, {{"filter", NF_INET_POST_ROUTING, 300, NF_DROP}});
    table.rule().mark(proxy_mark).accept();
    table.rule().direction(reply).accept();
    if (serves_guest) table.rule().name(output, tap::name).jump("to_guest");
    // Docker's resolver would forward any name from outside this namespace.
    table.rule().address(destination, only("127.0.0.11")).drop();
    // A packet to ourselves from a forged source would make traffic to that source count as a
    // reply.
    table.rule().output_index(loopback_index).local(source).accept();
    for (const std::uint8_t type : std::initializer_list<std::uint8_t>{
             ND_ROUTER_SOLICIT, ND_NEIGHBOR_SOLICIT, ND_NEIGHBOR_ADVERT}) {
        table.rule().icmpv6(type, 255).accept();
    }
    table.rule().icmpv6(mld2_listener_report, 1).accept();
}

// Only inbound connections to a guest are forwarded, whatever the guest does to its own network.
void add_forwarding(nft::Table& table, bool serves_guest) {
    table.chain("no_forwarding", {{"filter", NF_INET_FORWARD, 0, NF_DROP}});
    if (!serves_guest) return;
    table.rule().name(input, tap::name, not_equal).name(output, tap::name).jump("to_guest");
    table.rule().name(input, tap::name).direction(reply).accept();
}

// `prepare` runs in the namespace first.
Fd open_netfilter(FdRef netns, void (*prepare)() = nullptr) {
    std::vector<Fd> sockets = open_inside(netns, [&](std::vector<Fd>& opened) {
        if (prepare != nullptr) prepare();
        opened.push_back(open_netlink(NETLINK_NETFILTER));
    });
    return std::move(sockets.at(0));
}

}  // namespace

void Firewall::install(FdRef netns) const {
    const bool serves_guest = !for_guest.empty();
    nft::Table table(table_name);
    add_separation(table);
    add_capture(table, *this);
    if (serves_guest) add_guest_chains(table, *this);
    add_refusal(table, serves_guest);
    add_guard(table, serves_guest);
    add_forwarding(table, serves_guest);
    in_context("install the firewall, which needs nftables with NAT in the kernel",
               [&] { std::move(table).install(open_netfilter(netns)); });
}

bool has_firewall(FdRef netns) {
    return in_context("look for the egress firewall", [&] {
        return nft::has_chain(open_netfilter(netns), table_name, guard_chain);
    });
}

void remove_firewall(FdRef netns) {
    in_context("remove the egress firewall", [&] {
        Fd socket = open_netfilter(netns, remove_catch_all_routes);
        nft::delete_table(socket, table_name);
        close_in_background(std::move(socket));
    });
}

}  // namespace stockade::egress
