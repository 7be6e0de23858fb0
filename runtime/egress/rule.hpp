#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/egress/address.hpp"

namespace stockade::egress {

// "[tcp:]HOST[:PORTS]", "[tcp:]*.HOST[:PORTS]" or "RANGE:PORTS".
struct Rule {
    enum class Use { allow, deny };
    struct Ports {
        std::uint16_t first = 0;
        std::uint16_t last = 0;
    };

    // Without ports, a rule allows 80 and 443, or denies all. The error says what to write.
    static Rule parse(std::string_view written, Use use);

    bool covers_name(std::string_view candidate) const;
    bool covers_port(std::uint16_t port) const;
    bool covers_every_port() const;
    // The one spelling that all equal rules have.
    std::string text() const;

    Use use = Use::allow;
    std::string name;
    bool wildcard = false;       // Every name below `name`, but not `name` itself.
    std::optional<Range> range;  // In place of a name.
    std::optional<Ports> ports;
    bool opaque = false;  // "tcp:": what passes need not be TLS or HTTP.
};

}  // namespace stockade::egress
