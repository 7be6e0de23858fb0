#include "runtime/sys/netlink.hpp"

#include <linux/if.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <memory>
#include <vector>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/route_socket.hpp"

// Messages are built with libnl's core alone. Its route library registers dozens of object
// types before main, which every command would pay for.
namespace stockade::sys {
namespace {

using Request = NetlinkRequest;

Request link_change(int index, bool up) {
    return {RTM_SETLINK, 0,
            ifinfomsg{
                .ifi_index = index, .ifi_flags = up ? unsigned{IFF_UP} : 0U, .ifi_change = IFF_UP}};
}

std::vector<int> link_indexes(RouteSocket& route_socket) {
    std::vector<int> indexes;
    for (std::string& link :
         route_socket.ask({RTM_GETLINK, NLM_F_DUMP, ifinfomsg{}}, "list interfaces")) {
        indexes.push_back(body_of<ifinfomsg>(link).ifi_index);
    }
    return indexes;
}

int index_of(RouteSocket& route_socket, const std::string& name) {
    Request request(RTM_GETLINK, 0, ifinfomsg{});
    request.add(IFLA_IFNAME, name);
    return body_of<ifinfomsg>(route_socket.ask(request, "find the interface").at(0)).ifi_index;
}

std::vector<std::string> permanent_addresses(RouteSocket& route_socket, int index) {
    auto addresses = route_socket.ask({RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{}}, "list addresses");
    std::erase_if(addresses, [&](std::string& message) {
        const auto address = body_of<ifaddrmsg>(message);
        return static_cast<int>(address.ifa_index) != index ||
               address.ifa_scope != RT_SCOPE_UNIVERSE || (address.ifa_flags & IFA_F_PERMANENT) == 0;
    });
    return addresses;
}

void add_address(RouteSocket& route_socket, int index, std::string& original) {
    auto address = body_of<ifaddrmsg>(original);
    address.ifa_index = index;
    Request request(RTM_NEWADDR, NLM_F_CREATE, address);
    for (const int type : {IFA_LOCAL, IFA_ADDRESS, IFA_BROADCAST, IFA_FLAGS}) {
        if (const nlattr* value = ::nlmsg_find_attr(header_of(original), sizeof address, type)) {
            request.add(type, ::nla_data(value), ::nla_len(value));
        }
    }
    route_socket.ask(request, "restore an address");
}

RouteSocket route_socket_in(FdRef network_namespace) {
    const Fd home = open_at(FdRef::cwd(), "/proc/self/ns/net", O_RDONLY);
    check(::setns(network_namespace.get(), CLONE_NEWNET), "enter the network namespace");
    std::unique_ptr<RouteSocket> route_socket;
    std::exception_ptr failure;
    try {
        route_socket = std::make_unique<RouteSocket>();
    } catch (const std::exception&) {
        failure = std::current_exception();
    }
    check(::setns(home.get(), CLONE_NEWNET), "return to our network namespace");
    if (failure) std::rethrow_exception(failure);
    return std::move(*route_socket);
}

}  // namespace

void bring_up_loopback() {
    // Nearly every container needs this, and one ioctl is cheaper than a netlink exchange.
    constexpr const char* what = "bring up the loopback interface";
    const Fd socket(check(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), what));
    ifreq request{.ifr_ifrn = {"lo"}};
    request.ifr_flags = IFF_UP;
    check(::ioctl(socket.get(), SIOCSIFFLAGS, &request), what);
}

void move_interface(const std::string& name, FdRef target, const std::string& new_name) {
    RouteSocket outside;
    RouteSocket inside = route_socket_in(target);
    const int index = index_of(outside, name);
    std::vector<std::string> addresses = permanent_addresses(outside, index);
    const std::vector<int> before = link_indexes(inside);
    // The kernel would notice a name clash only after the move.
    for (std::string& link :
         inside.ask({RTM_GETLINK, NLM_F_DUMP, ifinfomsg{}}, "list interfaces")) {
        const nlattr* taken = ::nlmsg_find_attr(header_of(link), sizeof(ifinfomsg), IFLA_IFNAME);
        if (taken != nullptr && new_name == ::nla_get_string(taken)) {
            throw Error("the container already has an interface named '{}'", new_name);
        }
    }

    Request move = link_change(index, false);
    const int descriptor = target.get();
    move.add(IFLA_NET_NS_FD, &descriptor, sizeof descriptor);
    move.add(IFLA_IFNAME, new_name);
    outside.ask(move, "move the interface");

    // Its name may have been a template, and its index may have been taken.
    std::vector<int> added = link_indexes(inside);
    for (const int known : before) std::erase(added, known);
    if (added.size() != 1) throw Error("the interface did not arrive in the container");
    for (std::string& address : addresses) add_address(inside, added[0], address);
    inside.ask(link_change(added[0], true), "bring up the interface");
}

}  // namespace stockade::sys
