#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sys/netlink_request.hpp"

namespace stockade::sys {

// A routing socket, which stays with the network namespace that it was opened in.
class RouteSocket {
public:
    RouteSocket();

    // Sends a request, and returns the messages that answer it.
    std::vector<std::string> ask(const NetlinkRequest& request, std::string_view operation);

private:
    struct Release {
        void operator()(nl_sock* socket) const { ::nl_socket_free(socket); }
    };

    std::unique_ptr<nl_sock, Release> socket_;
};

inline nlmsghdr* header_of(std::string& message) {
    return reinterpret_cast<nlmsghdr*>(message.data());
}

template <class Body>
Body body_of(std::string& message) {
    return *static_cast<const Body*>(::nlmsg_data(header_of(message)));
}

}  // namespace stockade::sys
