#include "runtime/egress/address.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

constexpr size_t v4_offset = 12;
constexpr int v4_prefix_bits = 96;

constexpr Range v4(std::uint8_t a, std::uint8_t b, std::uint8_t c, int bits) {
    return {{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, 0}}, v4_prefix_bits + bits};
}

constexpr Range loopback_v4 = v4(127, 0, 0, 8);
constexpr Range synthetic_v4 = v4(198, 18, 0, 15);
constexpr Range synthetic_v6{{{0x20, 0x01, 0x00, 0x02}}, 96};
constexpr Range global_unicast{{{0x20}}, 3};
constexpr Range nat64{{{0x00, 0x64, 0xff, 0x9b}}, 96};
constexpr Range six_to_four{{{0x20, 0x02}}, 16};

// The ranges kept for documentation are left out: they lead nowhere, and tests need them.
constexpr Range special_ranges[] = {
    v4(0, 0, 0, 8),       v4(10, 0, 0, 8),      // this host, private
    v4(100, 64, 0, 10),   loopback_v4,          // carrier-grade NAT
    v4(169, 254, 0, 16),  v4(172, 16, 0, 12),   // link-local, private
    v4(192, 0, 0, 24),    v4(192, 168, 0, 16),  // protocol assignments, private
    synthetic_v4,         v4(224, 0, 0, 3),     // multicast, reserved and broadcast
    {{{0x20, 0x01}}, 23},                       // protocol assignments, Teredo among them
};

Address masked(Address address, int bits) {
    for (std::uint8_t& byte : address.bytes) {
        byte &= static_cast<std::uint8_t>(0xff00 >> std::clamp(bits, 0, 8));
        bits -= 8;
    }
    return address;
}

// IPv6 must be in brackets, and IPv4 must not.
std::optional<Address> parse_literal(std::string_view text) {
    const bool bracketed = text.starts_with('[') && text.ends_with(']');
    if (bracketed) text = text.substr(1, text.size() - 2);
    if (bracketed != (text.find(':') != std::string_view::npos)) return std::nullopt;
    return Address::parse(text);
}

std::uint32_t last_word(const Address& address) {
    std::uint32_t word = 0;
    std::memcpy(&word, &address.bytes[v4_offset], sizeof word);
    return ntohl(word);
}

bool is_label(std::string_view label) {
    constexpr size_t max_label = 63;
    return !label.empty() && label.size() <= max_label &&
           label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == label.npos;
}

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
    if (text.find('\0') != std::string_view::npos) return std::nullopt;
    const bool is_v6 = text.find(':') != std::string_view::npos;
    char raw[16];
    if (::inet_pton(is_v6 ? AF_INET6 : AF_INET, std::string(text).c_str(), raw) != 1) return {};
    return from_bytes({raw, is_v6 ? sizeof(in6_addr) : sizeof(in_addr)});
}

Address Address::from_bytes(std::string_view raw) {
    Address address = v4(0, 0, 0, 0).first;
    std::memcpy(&address.bytes[address.bytes.size() - raw.size()], raw.data(), raw.size());
    return address;
}

bool Address::is_v4() const {
    return masked(*this, v4_prefix_bits) == v4(0, 0, 0, 0).first;
}

std::string_view Address::raw() const {
    const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return is_v4() ? all.substr(v4_offset) : all;
}

std::string Address::text() const {
    char buffer[INET6_ADDRSTRLEN];
    return ::inet_ntop(is_v4() ? AF_INET : AF_INET6, raw().data(), buffer, sizeof buffer);
}

std::string Address::literal() const {
    return is_v4() ? text() : "[" + text() + "]";
}

std::optional<Address> Address::embedded_v4() const {
    if (nat64.contains(*this)) return from_bytes(raw().substr(v4_offset));
    if (six_to_four.contains(*this)) return from_bytes(raw().substr(2, sizeof(in_addr)));
    return std::nullopt;
}

bool Address::is_loopback() const {
    return loopback_v4.contains(*this) || (masked(*this, 96) == Address() && last_word(*this) == 1);
}

bool Address::is_public() const {
    if (const auto inner = embedded_v4()) return inner->is_public();
    if (!is_v4() && !global_unicast.contains(*this)) return false;
    return std::ranges::none_of(special_ranges, [&](const Range& r) { return r.contains(*this); });
}

std::optional<Range> Range::parse(std::string_view text) {
    const size_t slash = text.find('/');
    const auto address = parse_literal(text.substr(0, slash));
    if (!address) return std::nullopt;
    if (slash == std::string_view::npos) return Range{*address};
    const auto length = text::to_integer<std::uint8_t>(text.substr(slash + 1));
    const int bits = length.value_or(0) + (text.starts_with('[') ? 0 : v4_prefix_bits);
    if (!length || bits > 128) return std::nullopt;
    return Range{masked(*address, bits), bits};
}

bool Range::contains(const Address& address) const {
    return masked(address, bits) == first && address.is_v4() == first.is_v4();
}

std::string Range::text() const {
    if (bits == 128) return first.literal();
    return fmt::format("{}/{}", first.literal(), first.is_v4() ? bits - v4_prefix_bits : bits);
}

std::optional<Endpoint> Endpoint::parse(std::string_view text, std::uint16_t default_port) {
    if (const auto address = Address::parse(text)) return Endpoint{*address, default_port};
    const size_t colon = text.rfind(':');
    if (colon == std::string_view::npos) return std::nullopt;
    const auto address = parse_literal(text.substr(0, colon));
    const auto port = text::to_integer<std::uint16_t>(text.substr(colon + 1));
    if (!address || !port || *port == 0) return std::nullopt;
    return Endpoint{*address, *port};
}

Endpoint Endpoint::from_socket(const sockaddr* address) {
    const auto convert = [](const auto& raw, in_port_t port) {
        return Endpoint{Address::from_bytes({reinterpret_cast<const char*>(&raw), sizeof raw}),
                        ntohs(port)};
    };
    if (address->sa_family == AF_INET) {
        const auto* inet = reinterpret_cast<const sockaddr_in*>(address);
        return convert(inet->sin_addr, inet->sin_port);
    }
    const auto* inet6 = reinterpret_cast<const sockaddr_in6*>(address);
    return convert(inet6->sin6_addr, inet6->sin6_port);
}

socklen_t Endpoint::to_socket(sockaddr_storage& storage) const {
    const auto store = [&](auto& whole, auto& part) {
        std::memcpy(&part, address.raw().data(), sizeof part);
        std::memcpy(&storage, &whole, sizeof whole);
        return static_cast<socklen_t>(sizeof whole);
    };
    sockaddr_in inet{.sin_family = AF_INET, .sin_port = htons(port)};
    sockaddr_in6 inet6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
    return address.is_v4() ? store(inet, inet.sin_addr) : store(inet6, inet6.sin6_addr);
}

std::string Endpoint::text() const {
    return fmt::format("{}:{}", address.literal(), port);
}

std::optional<Destination> Destination::parse(std::string_view text, std::uint16_t default_port) {
    std::uint16_t port = default_port;
    if (const size_t colon = text.rfind(':'); colon != text.npos && !text.ends_with(']')) {
        const std::string_view digits = text.substr(colon + 1);
        if (!digits.empty()) port = text::to_integer<std::uint16_t>(digits).value_or(0);
        text = text.substr(0, colon);
    }
    if (port == 0) return std::nullopt;
    if (const auto address = parse_literal(text)) return Destination{{}, *address, port};
    if (auto name = canonical_name(text)) return Destination{std::move(*name), {}, port};
    return std::nullopt;
}

std::string Destination::text() const {
    return fmt::format("{}:{}", host(), port);
}

Address synthetic_address(std::uint32_t number, int family) {
    Address address = (family == AF_INET ? synthetic_v4 : synthetic_v6).first;
    const std::uint32_t word = htonl(last_word(address) + number);
    std::memcpy(&address.bytes[v4_offset], &word, sizeof word);
    return address;
}

std::optional<std::uint32_t> synthetic_number(const Address& address) {
    const Range& range = address.is_v4() ? synthetic_v4 : synthetic_v6;
    if (!range.contains(address)) return std::nullopt;
    return last_word(address) - last_word(range.first);
}

std::optional<std::string> canonical_name(std::string_view name) {
    constexpr size_t max_name = 253;
    if (name.ends_with('.')) name.remove_suffix(1);
    if (name.empty() || name.size() > max_name) return std::nullopt;
    std::string lowered = text::lower(name);
    const auto labels = text::split(lowered, '.');
    if (!std::ranges::all_of(labels, is_label)) return std::nullopt;
    // Clients take a name that ends in a number for an address.
    if (labels.back().find_first_not_of("0123456789") == std::string_view::npos) return {};
    return lowered;
}

std::optional<std::string_view> prefix_before(std::string_view name, std::string_view domain) {
    if (name.size() < domain.size() + 2 || !name.ends_with(domain)) return std::nullopt;
    name.remove_suffix(domain.size());
    if (!name.ends_with('.')) return std::nullopt;
    return name.substr(0, name.size() - 1);
}

}  // namespace stockade::egress
