#include "runtime/egress/netns.hpp"

#include <arpa/inet.h>
#include <linux/capability.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "runtime/egress/address.hpp"
#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/netlink_request.hpp"

namespace stockade::egress {
namespace {

using sys::NetlinkRequest;

constexpr std::uint32_t loopback_index = 1;
constexpr std::uint32_t last_resort = 0xfffffff0;  // As a metric: any real route wins.
// The namespace's own address. No name is ever given this stand-in number.
constexpr std::uint32_t own_stand_in = 0x1fffe;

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

// Sends the requests in one datagram, and returns the errno of the first answer.
int transact(int protocol, std::initializer_list<const NetlinkRequest*> requests) {
    const Fd socket(sys::check(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol),
                               "open a netlink socket"));
    std::string bytes;
    for (const NetlinkRequest* request : requests) {
        const nlmsghdr* header = ::nlmsg_hdr(request->get());
        bytes.append(reinterpret_cast<const char*>(header), header->nlmsg_len);
    }
    sys::write_all(socket, bytes, "a netlink socket");
    struct {
        nlmsghdr header;
        int error;
    } answer{};
    sys::check(::recv(socket.get(), &answer, sizeof answer, 0), "read a netlink socket");
    return answer.header.nlmsg_type == NLMSG_ERROR ? -answer.error : 0;
}

constexpr int acknowledged = NLM_F_REQUEST | NLM_F_ACK;

int change_address(int type, int flags, int family) {
    const Address address = stand_in(own_stand_in, family);
    NetlinkRequest request(type, acknowledged | flags,
                           ifaddrmsg{.ifa_family = static_cast<std::uint8_t>(family),
                                     .ifa_prefixlen = std::uint8_t(address.raw().size() * 8),
                                     .ifa_flags = IFA_F_NODAD,
                                     .ifa_index = loopback_index});
    request.add(IFA_LOCAL, address.raw().data(), address.raw().size());
    return transact(NETLINK_ROUTE, {&request});
}

int change_route(int type, int flags, int family) {
    // IPv6 turns any other kind of route through the loopback interface into a refusal.
    const bool v4 = family == AF_INET;
    NetlinkRequest request(type, acknowledged | flags,
                           rtmsg{.rtm_family = static_cast<std::uint8_t>(family),
                                 .rtm_table = RT_TABLE_MAIN,
                                 .rtm_protocol = RTPROT_STATIC,
                                 .rtm_scope = std::uint8_t(v4 ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE),
                                 .rtm_type = std::uint8_t(v4 ? RTN_UNICAST : RTN_LOCAL)});
    const Address source = stand_in(own_stand_in, family);
    request.add(RTA_OIF, &loopback_index, sizeof loopback_index);
    request.add(RTA_PRIORITY, &last_resort, sizeof last_resort);
    request.add(RTA_PREFSRC, source.raw().data(), source.raw().size());
    return transact(NETLINK_ROUTE, {&request});
}

NetlinkRequest nftables_request(int type) {
    return {NFNL_SUBSYS_NFTABLES << 8 | type, acknowledged, nfgenmsg{.nfgen_family = NFPROTO_INET}};
}

NetlinkRequest batch_mark(int type) {
    return {type, NLM_F_REQUEST, nfgenmsg{.res_id = htons(NFNL_SUBSYS_NFTABLES)}};
}

int find_guard_chain() {
    NetlinkRequest request = nftables_request(NFT_MSG_GETCHAIN);
    request.add(NFTA_CHAIN_TABLE, std::string(firewall_table));
    request.add(NFTA_CHAIN_NAME, "guard");
    return transact(NETLINK_NETFILTER, {&request});
}

int delete_table_and_routes() {
    // Only a namespace with upstream=host has these, so these calls usually fail.
    for (const int family : {AF_INET, AF_INET6}) {
        change_route(RTM_DELROUTE, 0, family);
        change_address(RTM_DELADDR, 0, family);
    }
    NetlinkRequest request = nftables_request(NFT_MSG_DELTABLE);
    request.add(NFTA_TABLE_NAME, std::string(firewall_table));
    const NetlinkRequest begin = batch_mark(NFNL_MSG_BATCH_BEGIN);
    const NetlinkRequest end = batch_mark(NFNL_MSG_BATCH_END);
    return transact(NETLINK_NETFILTER, {&begin, &request, &end});
}

// Runs `action` in a child, since a user namespace cannot be left. False if `action` gives ENOENT.
bool run_inside(FdRef netns, int (*action)(), std::string_view what) {
    try {
        sys::run_in_child([&] {
            gain_privilege_over(netns);
            sys::check(::setns(netns.get(), CLONE_NEWNET), "enter a network namespace");
            if (const int failure = action(); failure != 0) throw SysError(failure, "netlink");
            return std::string();
        });
        return true;
    } catch (const SysError& error) {
        if (error.number() == ENOENT) return false;
        throw SysError(error.number(), "{} the egress firewall", what);
    }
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

void add_catch_all_routes(bool with_ipv6) {
    for (const int family : {AF_INET, AF_INET6}) {
        if (family == AF_INET6 && !with_ipv6) continue;
        constexpr int flags = NLM_F_CREATE | NLM_F_REPLACE;
        int failure = change_address(RTM_NEWADDR, flags, family);
        if (failure == 0) failure = change_route(RTM_NEWROUTE, flags, family);
        if (failure != 0) throw SysError(failure, "add a route for upstream=host");
    }
}

bool has_firewall(FdRef netns) {
    return run_inside(netns, find_guard_chain, "look for");
}

void remove_firewall(FdRef netns) {
    run_inside(netns, delete_table_and_routes, "remove");
}

}  // namespace stockade::egress
