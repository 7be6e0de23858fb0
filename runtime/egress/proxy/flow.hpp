#pragma once

#include "runtime/egress/proxy/claimed_name.hpp"
#include "runtime/egress/proxy/flow_judge.hpp"
#include "runtime/egress/proxy/http_relay.hpp"

namespace stockade::egress {

// What a client exchanges with one destination, from the decision to its line in the audit log.
// A connection has one flow, unless its client takes us for the company's proxy.
class Flow {
public:
    // `family` is that of the address which the client dialled.
    Flow(Services& services, TcpStream& client, Destination destination, Entrance entrance,
         int family);

    // True if the client's input then starts with a request for another destination.
    Task<bool> serve();

    // Whether a server is involved. Otherwise the flow only waits for the client.
    bool is_busy() const { return is_busy_; }
    // Called once a second.
    void tick();
    // Ends the flow if the policies or the secrets no longer allow it.
    void recheck();
    // Logs the flow and resets both its connections.
    void end();

private:
    enum class Mode { undecided, spliced, relayed };

    Task<bool> forward();
    Task<> confirm_tunnel();
    Task<bool> inspect();
    Task<> decrypt();
    Task<> dial(bool avoids_tunnel);
    Task<bool> relay_http();
    Task<> explain();

    Decision judge_again();
    void apply(Decision decision);
    Stream& client();
    void log(bool open);

    Services& services_;
    TcpStream& client_;
    Destination destination_;
    Entrance entrance_;
    int family_;
    FlowJudge judge_;
    Event event_;
    AuditLog::Pending pending_line_;  // Empty once no line is due.
    Deadline started_;

    std::unique_ptr<TlsStream> client_tls_;
    Upstream upstream_;
    std::optional<RequestFilter> filter_;

    Protocol protocol_ = Protocol::unknown;
    Mode mode_ = Mode::undecided;
    bool is_verified_ = false;   // Its SNI or first Host is the name that was looked up.
    bool is_confirmed_ = false;  // Its CONNECT has been answered.
    bool is_busy_ = false;
    bool is_connected_ = false;
    bool awaits_answer_ = true;  // Nothing of the server's is on its way to the client.
};

}  // namespace stockade::egress
