// IP addresses and host names in the one form in which they are compared.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace stockade::egress {

inline constexpr std::uint16_t dns_port = 53;

// IPv4 is stored as ::ffff:a.b.c.d, so that the two spellings cannot be judged differently.
struct Address {
    std::array<std::uint8_t, 16> bytes{};

    static std::optional<Address> parse(std::string_view text);
    // From 4 or 16 bytes in network order.
    static Address from_bytes(std::string_view raw);

    bool is_v4() const;
    std::string_view raw() const;
    std::string text() const;
    // As a rule or a URL has it: IPv6 in brackets.
    std::string literal() const;
    // The IPv4 address that a translator or a tunnel would deliver this IPv6 address to.
    std::optional<Address> embedded_v4() const;

    bool is_loopback() const;
    // False for private, link-local, multicast and all other special-purpose addresses.
    bool is_public() const;

    bool operator==(const Address&) const = default;
};

struct Range {
    Address first;
    int bits = 128;  // Of the 128, also for IPv4.

    // "ADDRESS" or "ADDRESS/LENGTH", IPv6 in brackets. Bits beyond the length are cleared.
    static std::optional<Range> parse(std::string_view text);
    // An IPv6 range contains no IPv4 address, not even ::/0.
    bool contains(const Address& address) const;
    std::string text() const;
};

struct Endpoint {
    Address address;
    std::uint16_t port = 0;

    // "ADDRESS", "IPV4:PORT" or "[IPV6]:PORT".
    static std::optional<Endpoint> parse(std::string_view text, std::uint16_t default_port);
    static Endpoint from_socket(const sockaddr* address);
    // Returns the length.
    socklen_t to_socket(sockaddr_storage& storage) const;
    int family() const { return address.is_v4() ? AF_INET : AF_INET6; }
    std::string text() const;
};

// Where a connection is going: a name, or else an address.
struct Destination {
    std::string name;
    Address address;
    std::uint16_t port = 0;

    // A URL's "HOST[:PORT]". Without a port it needs a `default_port` other than 0.
    static std::optional<Destination> parse(std::string_view text, std::uint16_t default_port);
    std::string host() const { return name.empty() ? address.literal() : name; }
    std::string text() const;

    bool operator==(const Destination&) const = default;
};

// The proxy answers DNS with synthetic addresses from the ranges kept for benchmarks, 198.18.0.0/15
// and 2001:2::/96, and so knows by a connection's address which name it is for.
Address synthetic_address(std::uint32_t number, int family);
std::optional<std::uint32_t> synthetic_number(const Address& address);

// In lower case and without a final dot; nothing if it is not a host name.
std::optional<std::string> canonical_name(std::string_view name);
// What precedes ".DOMAIN", if `name` lies below `domain`.
std::optional<std::string_view> prefix_before(std::string_view name, std::string_view domain);

}  // namespace stockade::egress
