// The part of DNS that the proxy serves: one question, and at most one address.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/egress/address.hpp"

namespace stockade::egress {

enum class DnsStatus : std::uint8_t { ok = 0, malformed = 1, failure = 2, no_such_name = 3 };

struct DnsQuery {
    // Empty if the message must get no reply. A query that cannot be understood has no `question`.
    static std::optional<DnsQuery> parse(std::string_view message);

    std::string reply(DnsStatus status, const std::optional<Address>& address = {}) const;

    std::string header;
    std::string question;    // As it came, since some resolvers vary its letter case on purpose.
    std::string name;        // As it was asked, with '?' for a dot inside a label.
    int family = AF_UNSPEC;  // That of the address asked for; AF_UNSPEC for other records.
};

}  // namespace stockade::egress
