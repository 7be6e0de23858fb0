// The guest's aliases, and the nftables rules that connect a network namespace to them.
#include <arpa/inet.h>

#include "runtime/sys/error.hpp"
#include "runtime/vm/network.hpp"

namespace stockade::vm {
namespace {

// - `from_guest` drops a packet whose source is not one of the guest's aliases.
// - `inbound` and `local` give the guest what arrives for the namespace's addresses. They
//   come after the egress firewall's redirections, and leave the proxy's own connections alone.
// - `forwarding_was_XY` is empty. Its name keeps the namespace's own settings for the next VM.
// - `own` keeps the guest from every socket of the namespace that it was not redirected to, and
//   all others from the proxy's sockets for the guest.
// - `outbound` masquerades packets that leave with an alias as their source. Packets from the
//   namespace itself to the guest get the tap's address as their source.
constexpr std::string_view rules = R"(
add table inet stockade_vm
delete table inet stockade_vm
table inet stockade_vm {{
    chain forwarding_was_{forwarding} {{
    }}
    chain from_guest {{
        type filter hook prerouting priority -350
        iifname != "{tap}" accept
        {from_guest}
        drop
    }}
    chain inbound {{
        type nat hook prerouting priority -90
        {resolver}
        iifname "{tap}" return
        meta l4proto ipv6-icmp icmpv6 type != echo-request return
        {inbound}
    }}
    chain local {{
        type nat hook output priority -90
        meta mark != 0 return
        {inbound}
        ip daddr 127.0.0.1 dnat ip to {loopback}
    }}
    chain own {{
        type filter hook input priority 0
        iifname != "{tap}" ip6 daddr {tap_ipv6} drop
        iifname != "{tap}" accept
        ct direction reply accept
        ct status dnat accept
        drop
    }}
    chain through {{
        type filter hook forward priority 0; policy drop
        iifname "{tap}" oifname != "{tap}" ct state != invalid accept
        oifname "{tap}" ct status & (snat | dnat) != 0 accept
    }}
    chain outbound {{
        type nat hook postrouting priority 90
        oifname "{tap}" meta nfproto ipv4 fib saddr type local snat ip to {tap_ipv4}
        oifname "{tap}" meta nfproto ipv6 fib saddr type local snat ip6 to {tap_ipv6}
        oifname != "{tap}" ip saddr {{ {ipv4_aliases}, {tap_ipv4} }} masquerade
        oifname != "{tap}" ip6 saddr {ipv6_aliases} masquerade
    }}
}}
)";

// The sum of a checksum's 16-bit words.
std::uint16_t add_words(std::uint32_t sum) {
    while (sum > UINT16_MAX) sum = (sum & UINT16_MAX) + (sum >> 16);
    return static_cast<std::uint16_t>(sum);
}

std::uint16_t checksum_of(const std::string& address) {
    const std::string bytes = InterfaceAddress{address}.bytes();
    std::uint32_t sum = 0;
    for (size_t i = 0; i < bytes.size(); ++i) {
        sum += std::uint32_t{static_cast<unsigned char>(bytes[i])} << (i % 2 == 0 ? 8 : 0);
    }
    return add_words(sum);
}

// 253.0.0.0/8 is reserved, so no real address is in it, and Linux routes it like any other range.
std::string alias_of(const std::string& own, size_t index) {
    const bool is_ipv6 = InterfaceAddress{own}.is_ipv6();
    const std::string stem =
        is_ipv6 ? fmt::format("fd53:746f:636b:{:x}::", index + 1) : fmt::format("253.{}.", index);
    const std::uint16_t base = checksum_of(is_ipv6 ? stem : stem + "0.0");
    const std::uint16_t rest = add_words(checksum_of(own) + (UINT16_MAX - base));
    return is_ipv6 ? fmt::format("{}{:x}", stem, rest)
                   : fmt::format("{}{}.{}", stem, rest >> 8, rest & UINT8_MAX);
}

}  // namespace

std::string InterfaceAddress::bytes() const {
    std::string packed(is_ipv6() ? sizeof(in6_addr) : sizeof(in_addr), '\0');
    if (::inet_pton(is_ipv6() ? AF_INET6 : AF_INET, text.c_str(), packed.data()) != 1) {
        throw Error("'{}' is not an address", text);
    }
    return packed;
}

std::vector<Alias> aliases_of(const GuestNetwork& network) {
    std::vector<Alias> all;
    const auto add = [&](const InterfaceAddress& own) {
        all.push_back({own, {alias_of(own.text, all.size()), own.is_ipv6() ? 128 : 32}});
    };
    for (const InterfaceAddress& own : network.addresses) add(own);
    add({"127.0.0.1"});
    return all;
}

std::string routing_rules(const Routing& routing) {
    const std::vector<Alias> aliases = aliases_of(routing.guest);
    std::string from_guest;
    std::string inbound;
    for (const Alias& each : aliases) {
        const char* ip = each.own.is_ipv6() ? "ip6" : "ip";
        from_guest += fmt::format("{} saddr {} accept\n", ip, each.alias.text);
        // The last alias stands for 127.0.0.1, which must not be reachable from outside.
        if (&each == &aliases.back()) break;
        inbound +=
            fmt::format("{0} daddr {1} dnat {0} to {2}\n", ip, each.own.text, each.alias.text);
    }
    std::string resolver;
    for (const auto& [protocol, port] :
         {std::pair{"udp", routing.resolver_udp}, {"tcp", routing.resolver_tcp}}) {
        if (port == 0) continue;
        resolver +=
            fmt::format("iifname \"{}\" ip daddr 127.0.0.11 {} dport 53 dnat ip to 127.0.0.11:{}\n",
                        guest_tap::name, protocol, port);
    }
    return fmt::format(rules, fmt::arg("tap", guest_tap::name),
                       fmt::arg("tap_ipv4", guest_tap::ipv4), fmt::arg("tap_ipv6", guest_tap::ipv6),
                       fmt::arg("from_guest", from_guest), fmt::arg("inbound", inbound),
                       fmt::arg("forwarding", routing.forwarding), fmt::arg("resolver", resolver),
                       fmt::arg("loopback", aliases.back().alias.text),
                       fmt::arg("ipv4_aliases", guest_tap::ipv4_aliases),
                       fmt::arg("ipv6_aliases", guest_tap::ipv6_aliases));
}

}  // namespace stockade::vm
