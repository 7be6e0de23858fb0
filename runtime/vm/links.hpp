// The few requests that set up the two ends of the tap, in the caller's network namespace.
#pragma once

#include <linux/rtnetlink.h>

#include <cstdint>
#include <string>

#include "runtime/sys/route_socket.hpp"
#include "runtime/vm/network.hpp"

namespace stockade::vm {

class Link {
public:
    explicit Link(std::string name);

    void move_to(FdRef netns);
    // With the tap's MAC address, without ARP, and with no link-local address.
    void bring_up(std::uint32_t mtu);
    void add_address(const InterfaceAddress& address);
    // `source`, if given, is the address that packets on the route come from.
    void add_route(const InterfaceAddress& to, std::uint8_t table = RT_TABLE_MAIN,
                   const std::string& source = {});
    // `name` is a file in the link's folder under /proc/sys/net/ipv4/conf.
    void set_ipv4_option(std::string_view name, std::string_view value) const;

    int index() const { return index_; }
    sys::RouteSocket& route_socket() { return socket_; }

private:
    sys::RouteSocket socket_;
    std::string name_;
    int index_;
};

}  // namespace stockade::vm
