// The container's DNS: allowed names get stand-in addresses, and no other name leaves.
#pragma once

#include <deque>
#include <unordered_map>

#include "runtime/egress/proxy/audit_log.hpp"
#include "runtime/egress/proxy/resolver.hpp"

namespace stockade::egress {

class Names {
public:
    Names(const Launch& launch, Resolver& resolver, AuditLog& log, bool has_ipv6)
        : launch_(launch), resolver_(resolver), log_(log), has_ipv6_(has_ipv6) {}

    // The reply to a DNS message; empty if it must get none.
    Task<std::string> answer(std::string message);

    // The name that was given this stand-in address, or null.
    const std::string* name_at(const Address& address) const;

    // The short names that a search domain turns into `name`.
    std::vector<std::string_view> short_names(std::string_view name) const;

private:
    std::optional<std::uint32_t> number_of(const std::string& name);

    const Launch& launch_;
    Resolver& resolver_;
    AuditLog& log_;
    bool has_ipv6_;
    // A number is never used again: a client may keep an address for as long as it likes.
    std::deque<std::string> names_;
    std::unordered_map<std::string_view, std::uint32_t> numbers_;
    size_t pending_ = 0;
};

}  // namespace stockade::egress
