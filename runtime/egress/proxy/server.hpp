#pragma once

#include <list>

#include "runtime/egress/proxy/capture.hpp"
#include "runtime/egress/proxy/connection.hpp"

namespace stockade::egress {

// Serves the listeners, and owns everything that is under way.
class Server {
public:
    Server(Loop& loop, const Launch& launch, SecretStore& secrets, Authority& authority,
           AuditLog& log, Capture capture);

private:
    struct Client {
        bool is_busy = false;
        Task<> task;
    };
    using Clients = std::list<Client>;

    Task<> accept_from(FdRef listener, int family);
    void admit(Fd socket, int family);
    bool make_room();
    Task<> serve(Clients::iterator client, Fd socket, Endpoint destination);
    Task<> serve_dns_stream(Fd socket);

    Task<> serve_dns_datagrams(FdRef socket);
    Task<> answer_datagram(FdRef socket, std::string query, sockaddr_storage peer, socklen_t size);

    Capture capture_;
    Network network_;
    Resolver resolver_;
    Names names_;
    Services services_;
    size_t max_clients_;
    Clients clients_;   // The oldest first.
    Clients finished_;  // A task cannot destroy itself.
    std::list<Task<>> answers_;
    std::vector<Task<>> listening_;
};

}  // namespace stockade::egress
