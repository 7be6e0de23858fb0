// Every decision of the proxy, as pure functions of the policies.
#pragma once

#include <optional>
#include <string>

#include "runtime/egress/policy.hpp"

namespace stockade::egress {

// In order of severity. `audit` is what audit mode passes and enforcement would deny.
enum class Verdict { allow, audit, deny };

struct Decision {
    Verdict verdict = Verdict::allow;
    std::string rule;    // The one that decided, if any did.
    std::string reason;  // Why it is not simply allowed.

    bool passes() const { return verdict != Verdict::deny; }
    // Becomes `other` if that is more severe.
    void tighten(Decision other);
};

Decision denial(std::string_view reason);

// What the first bytes of a connection must show.
enum class Inspection {
    none,
    observe,  // Nothing, but audit mode logs which protocol it is.
    require,  // TLS or HTTP for the name that was looked up.
};

// Something passes only if the floor and the container's own policy each let it.
struct Policies {
    std::optional<Policy> floor;
    std::optional<Policy> own;
    bool own_is_trusted = false;  // Written by the operator rather than by the workload.

    bool dials_from_host() const;
    // Whether a rule has this very name, and not only a wildcard above it.
    bool lists(std::string_view name) const;
    // Whether every connection to the name must show it in an SNI or a Host.
    bool always_inspects(std::string_view name) const;
    // Whether a rule with a method applies, so that judge_request must see every request.
    bool judges_requests(std::string_view name, std::uint16_t port) const;

    Decision judge_lookup(std::string_view name) const;
    Decision judge_name(std::string_view name, std::uint16_t port) const;
    Inspection inspection(std::string_view name, std::uint16_t port) const;
    Decision judge_request(const Request& request) const;
    // An address that an allowed name resolved to. `local` means one of this machine's own.
    Decision judge_resolved(const Endpoint& target, bool local) const;
    // An address that the container dialled with no name.
    Decision judge_address(const Endpoint& target, bool local) const;
};

}  // namespace stockade::egress
