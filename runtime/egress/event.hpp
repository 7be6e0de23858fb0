// One line of the audit log.
#pragma once

#include <string>

#include "runtime/egress/judge.hpp"
#include "runtime/policy/labels.hpp"

namespace stockade::egress {

struct Event {
    // A longer text is cut, since the container may have chosen it.
    static constexpr size_t longest_text = 512;

    std::string encode() const;
    static Event decode(std::string_view line, const std::string& source);
    // The line without its version, time, container and labels, which only the monitor may set.
    std::string encode_body() const;
    // The whole line for a `body` from encode_body(), with this event's time, container and labels.
    std::string encode_with(std::string_view body) const;

    // Whether it tells of the proxy or of the log, rather than of the container's traffic.
    bool is_notice() const;

    std::string time;
    std::string container;  // The one that brought the policy to the network namespace.
    policy::Labels labels;
    // For traffic "dns", "tls", "http" or "tcp". For a notice "policy", "secret", "restart" or
    // "skipped".
    std::string kind;
    std::string name;
    std::optional<Address> address;
    std::uint16_t port = 0;
    std::string via;          // The company's proxy, if the connection went through it.
    bool by_request = false;  // Each request of this connection has a line of its own.
    // Only for one request to a host whose requests are judged. The path has no query.
    std::string method;
    std::string path;
    int status = 0;
    Decision decision;
    std::string error;                 // Why something that was allowed failed.
    std::vector<std::string> secrets;  // The names of those that were put in, or that changed.
    bool open = false;                 // Another event follows when the connection ends.
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    std::int64_t duration_ms = 0;
    std::uint64_t skipped = 0;  // How many lines are missing here.
    std::string policy;         // After a change of the policy: what is now in force.
    std::string floor;
};

std::string_view name_of(Verdict verdict);

}  // namespace stockade::egress
