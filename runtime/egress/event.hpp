// One line of the audit log.
#pragma once

#include <string>

#include "runtime/egress/judge.hpp"

namespace stockade::egress {

struct Event {
    std::string encode() const;
    static Event decode(std::string_view line, const std::string& source);

    std::string time;
    std::string container;  // The one that brought the policy to the network namespace.
    std::string kind;       // "dns", "tls", "http", "tcp" or "skipped"
    std::string name;
    std::optional<Address> address;
    std::uint16_t port = 0;
    Decision decision;
    std::string error;                 // Why something that was let through failed.
    std::vector<std::string> secrets;  // The names of those that were put in.
    bool open = false;                 // Another event follows when the connection ends.
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    std::int64_t duration_ms = 0;
    std::uint64_t skipped = 0;  // Denials that came too fast to be logged.
};

std::string_view name_of(Verdict verdict);

// Adds to `rules` what would allow this event, if it is a connection that got through.
void add_suggestions(const Event& event, std::vector<std::string>& rules);

}  // namespace stockade::egress
