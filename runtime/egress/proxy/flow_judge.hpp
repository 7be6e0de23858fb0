#pragma once

#include "runtime/egress/proxy/services.hpp"

namespace stockade::egress {

// Puts the questions about one destination to the policies that are in force at that moment.
class FlowJudge {
public:
    FlowJudge(Services& services, const Destination& destination)
        : services_(services), destination_(destination) {}

    Decision destination();
    // An address that the destination's name resolved to.
    Decision resolved(const Endpoint& target);

    Inspection inspection() const;
    // What follows if the first bytes do not show the destination's name.
    Decision failed_inspection(std::string problem) const;
    // Whether an SNI or a Host is the name that was looked up, or short for it. `dialled` is the
    // server's address, once that is known.
    bool accepts(std::string_view claimed, const std::optional<Address>& dialled);

private:
    Services& services_;
    const Destination& destination_;
    std::string private_name_;  // What the client claims, if only a private address may get it.
};

// The reason for refusing a name that accepts() does not.
std::string describe_claim(std::string_view claimed);

}  // namespace stockade::egress
