#pragma once

#include <list>

#include "runtime/egress/proxy/capture.hpp"
#include "runtime/egress/proxy/connection.hpp"

namespace stockade::egress {

// Serves the listeners, and owns every connection. It lasts until the process exits.
class Server {
public:
    Server(Services& services, Capture capture);

    // Ends the connections that the policies or the secrets no longer allow.
    void recheck();
    // Logs and resets every connection.
    void end_all();

private:
    struct Slot {
        Slot(Services& services, Fd socket, const Endpoint& dialled)
            : connection(services, std::move(socket), dialled) {}

        Connection connection;
        bool is_evicted = false;
    };
    using Slots = std::list<Slot>;

    Task<> accept_from(Fd listener, int family);
    void admit(Fd socket, int family);
    bool make_room();
    Task<> serve(Slots::iterator slot);
    Task<> tick_while_busy();

    Services& services_;
    DnsService dns_;
    size_t max_connections_;
    Slots slots_;    // The oldest first.
    Slots evicted_;  // Their sockets are closed, but their tasks have yet to notice.
    Deadline next_search_at_ = 0;
    bool is_ticking_ = false;
};

}  // namespace stockade::egress
