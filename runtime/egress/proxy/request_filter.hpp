#pragma once

#include "runtime/egress/proxy/services.hpp"

namespace stockade::egress {

// How the container asked for a destination.
enum class Entrance {
    redirected,  // It dialled the destination, and the firewall led it to us.
    tunnel,      // It dialled the company's proxy and sent CONNECT.
    http_url,    // It dialled the company's proxy and sent a request with an http:// URL.
    https_url,   // The same with an https:// URL, so TLS is left to us.
};

// Judges and rewrites the HTTP requests of one connection, and logs those that rules apply to.
class RequestFilter {
public:
    struct Admission {
        enum class Outcome { forward, refuse, other_destination };
        Outcome outcome = Outcome::forward;
        bool may_upgrade = false;
        bool with_trailers = false;
    };

    // `line` is the connection's line in the log. `accepts_host` sees the Host of each request.
    // `is_encrypted` says that the server is verified by TLS, so that it may be sent secrets.
    RequestFilter(Services& services, const Destination& destination, Entrance entrance,
                  bool is_encrypted, Event& line,
                  std::function<bool(std::string_view)> accepts_host);
    ~RequestFilter() { log_request(0); }

    // Sees each request before any of it is sent, and may change it.
    Admission admit(HttpHead& head);
    Admission refuse(std::string_view reason);
    // The same request for a company's proxy that is asked without CONNECT.
    void address_to_company_proxy(HttpHead& head) const;

    void note_status(int status) { log_request(status); }
    void note_completion() { current_.reset(); }
    // Judges the request under way again, after a change of the policy.
    Decision recheck();

    // Why the last request was refused, as a line for the log.
    const std::optional<Event>& refusal() const { return refusal_; }

private:
    struct Current {
        std::string method;
        std::string path;
        std::optional<Request> request;  // Present once it has been judged.
    };

    bool normalise_target(HttpHead& head) const;
    Request describe(HttpHead& head, Upgrade upgrade) const;
    Event line_for(const Decision& decision) const;
    void log_request(int status);

    Services& services_;
    const Destination& destination_;
    Entrance entrance_;
    bool is_encrypted_;
    Event& line_;
    std::function<bool(std::string_view)> accepts_host_;
    std::optional<Current> current_;
    std::optional<Event> unlogged_;
    std::optional<Event> refusal_;
};

}  // namespace stockade::egress
