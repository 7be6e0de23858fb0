// The guest's network: a routed tap in the container's network namespace. The guest has that
// namespace's addresses, and every packet of its passes the namespace's own firewall.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sys/fd.hpp"
#include "runtime/sys/guest_tap.hpp"

namespace stockade::sys {
class Process;
}

namespace stockade::vm {

namespace guest_tap = sys::guest_tap;

// Both ends have this address and use no ARP, so each frame arrives as meant for the receiver.
inline constexpr std::array<std::uint8_t, 6> tap_mac{0x02, 0x53, 0, 0, 0, 1};
inline constexpr const char* tap_mac_text = "02:53:00:00:00:01";

struct InterfaceAddress {
    std::string text;  // Without the prefix length.
    int prefix = 0;

    bool is_ipv6() const { return text.find(':') != std::string::npos; }
    // As a packet has it. Throws if it is malformed.
    std::string bytes() const;
};

// What the guest gives its interface.
struct GuestNetwork {
    std::vector<InterfaceAddress> addresses;  // Empty: it has only loopback.
    std::uint32_t mtu = 0;
    bool relays_loopback_dns = false;  // Port 53 of 127.0.0.0/8 is the host namespace's.

    std::string encode() const;
    static GuestNetwork decode(std::string_view text);
};

// What the host's rules depend on besides.
struct Routing {
    GuestNetwork guest;
    // The ports behind Docker's resolver at 127.0.0.11, or 0.
    std::uint16_t resolver_udp = 0;
    std::uint16_t resolver_tcp = 0;
    std::string forwarding;  // The namespace's own settings, which the rules keep for the next VM.
};

// The host's namespace has the guest's addresses itself, so it knows the guest by others.
struct Alias {
    InterfaceAddress own;
    // It has the same checksum, so one replaces the other anywhere in a packet.
    InterfaceAddress alias;
};
// One for each address, and last one for 127.0.0.1, which port forwarders dial.
std::vector<Alias> aliases_of(const GuestNetwork& network);

// The nftables script for the namespace.
std::string routing_rules(const Routing& routing);

// Makes the tap in the stand-in's network namespace; it lasts as long as the descriptor. Empty if
// the caller may not open /dev/net/tun. Throws if the namespace has a VM already.
Fd make_tap(const sys::Process& stand_in);

// The forwarding settings that connect_tap() will change, as disconnect_tap() takes them.
std::string read_forwarding(const sys::Process& stand_in);
// Reads the namespace's addresses, and routes them to the guest. `is_filtered` tells that an egress
// proxy answers all DNS.
GuestNetwork connect_tap(const sys::Process& stand_in, bool is_filtered);
// Removes the rules from a namespace that outlives the container, unless another VM has it now.
void disconnect_tap(FdRef netns, const std::string& forwarding);

}  // namespace stockade::vm
