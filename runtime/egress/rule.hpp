#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/egress/address.hpp"
#include "runtime/egress/request.hpp"

namespace stockade::egress {

// "[tcp:]HOST[:PORTS]", "METHOD:HOST[:PORTS]/PATH", "RANGE:PORTS" or "private:RANGE[:PORTS]".
// HOST may start with "*.".
struct Rule {
    enum class Use { allow, deny };
    struct Ports {
        std::uint16_t first = 0;
        std::uint16_t last = 0;
    };

    // Without ports, a rule allows 80 and 443, or denies all. The error says what to write.
    static Rule parse(std::string_view written, Use use);

    // The narrowest rule that allows such a request. `path` is as a client sent it, without the
    // query. Throws if no rule can allow it.
    static Rule for_request(std::string_view method, std::string_view name, std::uint16_t port,
                            std::string_view path);
    // The rule that lets a name resolve to this address, and to the next one that its server gets.
    static Rule for_private(const Address& address);

    bool is_for_requests() const { return !method.empty(); }
    bool covers_name(std::string_view candidate) const;
    bool covers_port(std::uint16_t port) const;
    bool covers_every_port() const;
    // An allowing rule must cover every reading of the request, and a denying one any.
    bool covers(const Request& request) const;
    // The one spelling that all equal rules have.
    std::string text() const;

    Use use = Use::allow;
    std::string name;
    bool wildcard = false;       // Every name below `name`, but not `name` itself.
    std::optional<Range> range;  // In place of a name.
    std::optional<Ports> ports;
    bool opaque = false;        // "tcp:": what passes need not be TLS or HTTP.
    bool behind_names = false;  // "private:": the range cannot be dialled by address.
    std::string method;         // An HTTP method, "read" or "any". Empty: it is for connections.
    PathPattern path;           // Only with a method.
};

}  // namespace stockade::egress
