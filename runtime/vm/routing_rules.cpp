// The nftables rules that connect a network namespace to its guest.
#include <arpa/inet.h>

#include "runtime/sys/error.hpp"
#include "runtime/vm/network.hpp"

namespace stockade::vm {
namespace {

// - `from_guest` and `to_guest` swap each address for its alias outside connection tracking. A
//   packet with any other source is dropped.
// - `inbound` and `local` give the guest what arrives for the namespace's addresses. They
//   come after the egress firewall's redirections, and leave the proxy's own connections alone.
// - `forwarding_was_XY` is empty. Its name keeps the namespace's own settings for the next VM.
// - `own` keeps the guest from every socket of the namespace that it was not redirected to, and
//   all others from the proxy's sockets for the guest.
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
        oifname != "{tap}" ip saddr {{ {ipv4_aliases} }} masquerade
        oifname != "{tap}" ip6 saddr {tap_ipv6}/48 masquerade
    }}
    chain to_guest {{
        type filter hook postrouting priority 350
        oifname != "{tap}" accept
        {to_guest}
    }}
}}
)";

// The sum of a checksum's 16-bit words.
std::uint16_t add_words(std::uint32_t sum) {
    while (sum > UINT16_MAX) sum = (sum & UINT16_MAX) + (sum >> 16);
    return static_cast<std::uint16_t>(sum);
}

std::uint16_t checksum_of(const std::string& address) {
    std::uint16_t words[8] = {};
    const int family = address.find(':') == std::string::npos ? AF_INET : AF_INET6;
    if (::inet_pton(family, address.c_str(), words) != 1) {
        throw Error("'{}' is not an address", address);
    }
    std::uint32_t sum = 0;
    for (const std::uint16_t word : words) sum += ntohs(word);
    return add_words(sum);
}

// As nftables takes it for a run of raw bytes.
std::string hexadecimal(const InterfaceAddress& address) {
    std::uint8_t bytes[16] = {};
    ::inet_pton(address.is_ipv6() ? AF_INET6 : AF_INET, address.text.c_str(), bytes);
    std::string digits = "0x";
    for (int i = 0; i < (address.is_ipv6() ? 16 : 4); ++i)
        digits += fmt::format("{:02x}", bytes[i]);
    return digits;
}

// An ICMP error quotes the packet that it is about, and is ignored unless that address is right.
// `offset` is that of the address in the quoted header, in bits.
std::string swap_quoted(const InterfaceAddress& from, const std::string& to, int offset) {
    constexpr int icmp_header = 64;
    const char* errors = from.is_ipv6() ? "icmpv6 type < echo-request"
                                        : "icmp type { destination-unreachable, time-exceeded }";
    const std::string field =
        fmt::format("@th,{},{}", icmp_header + offset, from.is_ipv6() ? 128 : 32);
    return fmt::format("{0} {1} {2} {1} set {3}\n", errors, field, hexadecimal(from),
                       hexadecimal({to}));
}

}  // namespace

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

std::string routing_rules(const Routing& routing) {
    // What dials the namespace's loopback, as port forwarders do, reaches the guest's.
    std::vector<InterfaceAddress> addresses = routing.guest.addresses;
    addresses.push_back({"127.0.0.1"});
    std::string from_guest;
    std::string to_guest;
    std::string inbound;
    std::string ipv4_aliases;
    std::string alias;
    for (size_t i = 0; i < addresses.size(); ++i) {
        const InterfaceAddress& own = addresses[i];
        alias = alias_of(own.text, i);
        const char* ip = own.is_ipv6() ? "ip6" : "ip";
        const int quoted_source = own.is_ipv6() ? 64 : 96;
        const int quoted_destination = own.is_ipv6() ? 192 : 128;
        from_guest += swap_quoted(own, alias, quoted_destination);
        from_guest += fmt::format("{0} saddr {1} {0} saddr set {2} accept\n", ip, own.text, alias);
        to_guest += swap_quoted({alias}, own.text, quoted_source);
        to_guest += fmt::format("{0} daddr {2} {0} daddr set {1} accept\n", ip, own.text, alias);
        if (i + 1 == addresses.size()) break;
        inbound += fmt::format("{0} daddr {1} dnat {0} to {2}\n", ip, own.text, alias);
        if (!own.is_ipv6()) ipv4_aliases += alias + ", ";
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
                       fmt::arg("from_guest", from_guest), fmt::arg("to_guest", to_guest),
                       fmt::arg("inbound", inbound), fmt::arg("forwarding", routing.forwarding),
                       fmt::arg("resolver", resolver), fmt::arg("loopback", alias),
                       fmt::arg("ipv4_aliases", ipv4_aliases + guest_tap::ipv4));
}

}  // namespace stockade::vm
