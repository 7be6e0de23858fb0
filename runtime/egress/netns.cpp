#include "runtime/egress/netns.hpp"

#include <linux/capability.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "runtime/egress/address.hpp"
#include "runtime/egress/netlink.hpp"
#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::egress {
namespace {

using sys::NetlinkRequest;

constexpr std::uint32_t last_resort = 0xfffffff0;  // As a metric: any real route wins.
// The namespace's own address. No name is ever given this synthetic number.
constexpr std::uint32_t own_number = 0x1fffe;

Fd namespace_of(std::string_view process, std::string_view kind) {
    return sys::open_at(FdRef::cwd(), fmt::format("/proc/{}/ns/{}", process, kind), O_RDONLY);
}

bool same_namespace(FdRef a, FdRef b) {
    return sys::same_file(sys::status_of(a), sys::status_of(b));
}

Fd owner_of(FdRef netns) {
    return Fd(sys::check(::ioctl(netns.get(), NS_GET_USERNS),
                         "an egress policy needs a network namespace that we are privileged in"));
}

constexpr int acknowledged = NLM_F_REQUEST | NLM_F_ACK;

int change_address(FdRef socket, int type, int flags, int family) {
    const Address address = synthetic_address(own_number, family);
    NetlinkRequest request(type, acknowledged | flags,
                           ifaddrmsg{.ifa_family = static_cast<std::uint8_t>(family),
                                     .ifa_prefixlen = std::uint8_t(address.raw().size() * 8),
                                     .ifa_flags = IFA_F_NODAD,
                                     .ifa_index = loopback_index});
    request.add(IFA_LOCAL, address.raw().data(), address.raw().size());
    return transact(socket, {&request, 1});
}

int change_route(FdRef socket, int type, int flags, int family) {
    // IPv6 turns any other kind of route through the loopback interface into a refusal.
    const bool v4 = family == AF_INET;
    NetlinkRequest request(type, acknowledged | flags,
                           rtmsg{.rtm_family = static_cast<std::uint8_t>(family),
                                 .rtm_table = RT_TABLE_MAIN,
                                 .rtm_protocol = RTPROT_STATIC,
                                 .rtm_scope = std::uint8_t(v4 ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE),
                                 .rtm_type = std::uint8_t(v4 ? RTN_UNICAST : RTN_LOCAL)});
    const Address source = synthetic_address(own_number, family);
    request.add(RTA_OIF, &loopback_index, sizeof loopback_index);
    request.add(RTA_PRIORITY, &last_resort, sizeof last_resort);
    request.add(RTA_PREFSRC, source.raw().data(), source.raw().size());
    return transact(socket, {&request, 1});
}

// It fails only for want of memory. Going on would run hooks or the proxy in the wrong namespace.
void return_to(FdRef home) {
    if (::setns(home.get(), CLONE_NEWNET) == 0 || ::setns(home.get(), CLONE_NEWNET) == 0) return;
    log::write(log::Level::error, "return to our network namespace: " + describe_errno(errno));
    ::_exit(1);
}

}  // namespace

Fd open_guardable_netns(pid_t pid) {
    const std::string process = std::to_string(pid);
    Fd netns = namespace_of(process, "net");
    if (same_namespace(netns, namespace_of("self", "net"))) {
        throw Error("an egress policy cannot be put on the host's network namespace");
    }
    if (same_namespace(namespace_of(process, "pid"), namespace_of("self", "pid"))) {
        throw Error("an egress policy cannot be enforced in the host's PID namespace");
    }
    // A process outside a user namespace has every capability in it if it has its creator's uid.
    const Fd owner = owner_of(netns);
    for (Fd user = namespace_of(process, "user"); user;
         user = Fd(::ioctl(user.get(), NS_GET_PARENT))) {
        if (same_namespace(user, owner)) return netns;
    }
    throw Error(
        "an egress policy cannot be enforced outside the user namespace that owns the network "
        "namespace");
}

void gain_privilege_over(FdRef netns) {
    if ((sys::current_capabilities().effective & sys::capability_bit(CAP_SYS_ADMIN)) != 0) return;
    sys::check(::setns(owner_of(netns).get(), CLONE_NEWUSER),
               "enter the container's user namespace");
}

std::vector<Fd> open_inside(FdRef netns, const std::function<void(std::vector<Fd>&)>& open) {
    const auto enter_and_open = [&] {
        sys::check(::setns(netns.get(), CLONE_NEWNET), "enter the container's network namespace");
        std::vector<Fd> sockets;
        open(sockets);
        return sockets;
    };
    // A fork is saved if we can come back, which takes privilege over our own namespace.
    const Fd home = namespace_of("thread-self", "net");
    if (::setns(home.get(), CLONE_NEWNET) == 0) {
        const Undo come_back([&] { return_to(home); });
        return enter_and_open();
    }
    sys::ChildTask child([&](FdRef) {
        gain_privilege_over(netns);
        return sys::ChildTask::Result{.descriptors = enter_and_open()};
    });
    return child.finish().descriptors;
}

void add_catch_all_routes(bool with_ipv6) {
    const Fd socket = open_netlink(NETLINK_ROUTE);
    for (const int family : {AF_INET, AF_INET6}) {
        if (family == AF_INET6 && !with_ipv6) continue;
        constexpr int flags = NLM_F_CREATE | NLM_F_REPLACE;
        int failure = change_address(socket, RTM_NEWADDR, flags, family);
        if (failure == 0) failure = change_route(socket, RTM_NEWROUTE, flags, family);
        if (failure != 0) throw SysError(failure, "add a route for upstream=host");
    }
}

// Only a namespace with upstream=host has them, so these requests usually fail.
void remove_catch_all_routes() {
    const Fd socket = open_netlink(NETLINK_ROUTE);
    for (const int family : {AF_INET, AF_INET6}) {
        change_route(socket, RTM_DELROUTE, 0, family);
        change_address(socket, RTM_DELADDR, 0, family);
    }
}

}  // namespace stockade::egress
