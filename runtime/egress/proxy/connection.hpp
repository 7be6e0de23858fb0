#pragma once

#include "runtime/egress/proxy/dns_service.hpp"
#include "runtime/egress/proxy/flow.hpp"

namespace stockade::egress {

// One TCP connection of the container's. It finds out what the client wants to reach.
class Connection {
public:
    // `dialled` is where the client was going before the firewall redirected it.
    Connection(Services& services, Fd socket, const Endpoint& dialled);

    Task<> serve(DnsService& dns);

    // Whether it may lose its slot to a new connection: no server is involved, or its client has
    // finished sending and may well have left.
    bool is_dispensable() const { return client_has_finished_ || !flow_ || !flow_->is_busy(); }
    // Ends the connection if its client has gone.
    void check_client();
    // Called once a second.
    void tick();
    void recheck();
    void end();

private:
    Task<bool> is_for_company_proxy(Destination destination);
    Task<> serve_as_company_proxy();
    Task<bool> serve_flow(Destination destination, Entrance entrance);

    Services& services_;
    Endpoint dialled_;
    TcpStream client_;
    std::optional<Flow> flow_;
    bool client_has_finished_ = false;
};

}  // namespace stockade::egress
