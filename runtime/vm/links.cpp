#include "runtime/vm/links.hpp"

#include <arpa/inet.h>
#include <net/if.h>

#include "runtime/sys/file.hpp"

namespace stockade::vm {
namespace {

std::uint8_t family_of(const InterfaceAddress& address) {
    return address.is_ipv6() ? AF_INET6 : AF_INET;
}

void add_bytes(sys::NetlinkRequest& request, int type, const InterfaceAddress& address) {
    const std::string bytes = address.bytes();
    request.add(type, bytes.data(), bytes.size());
}

}  // namespace

Link::Link(std::string name)
    : name_(std::move(name)), index_(static_cast<int>(::if_nametoindex(name_.c_str()))) {
    if (index_ == 0) throw SysError(errno, "find the interface '{}'", name_);
}

void Link::move_to(FdRef netns) {
    sys::NetlinkRequest request(RTM_SETLINK, 0, ifinfomsg{.ifi_index = index_});
    const int descriptor = netns.get();
    request.add(IFLA_NET_NS_FD, &descriptor, sizeof descriptor);
    socket_.ask(request, "move " + name_);
}

void Link::bring_up(std::uint32_t mtu) {
    // The folder is missing where the kernel has no IPv6.
    const std::string ipv6 = "/proc/sys/net/ipv6/conf/" + name_;
    if (const Fd folder = sys::open_if_exists(FdRef::cwd(), ipv6, O_PATH)) {
        sys::write_control(folder, "addr_gen_mode", "1");
        sys::write_control(folder, "accept_ra", "0");
        sys::write_control(folder, "disable_ipv6", "0");
    }
    constexpr unsigned flags = IFF_UP | IFF_NOARP;
    sys::NetlinkRequest request(
        RTM_SETLINK, 0, ifinfomsg{.ifi_index = index_, .ifi_flags = flags, .ifi_change = flags});
    request.add(IFLA_ADDRESS, tap_mac.data(), tap_mac.size());
    request.add(IFLA_MTU, &mtu, sizeof mtu);
    socket_.ask(request, "bring up " + name_);
}

void Link::add_address(const InterfaceAddress& address) {
    sys::NetlinkRequest request(
        RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE,
        ifaddrmsg{.ifa_family = family_of(address),
                  .ifa_prefixlen = static_cast<std::uint8_t>(address.prefix),
                  .ifa_flags = IFA_F_NODAD,
                  .ifa_index = static_cast<std::uint32_t>(index_)});
    add_bytes(request, IFA_LOCAL, address);
    socket_.ask(request, fmt::format("give {} the address {}", name_, address.text));
}

void Link::add_route(const InterfaceAddress& to, std::uint8_t table, const std::string& source) {
    sys::NetlinkRequest request(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE,
                                rtmsg{.rtm_family = family_of(to),
                                      .rtm_dst_len = static_cast<std::uint8_t>(to.prefix),
                                      .rtm_table = table,
                                      .rtm_protocol = RTPROT_STATIC,
                                      .rtm_scope = RT_SCOPE_LINK,
                                      .rtm_type = RTN_UNICAST});
    add_bytes(request, RTA_DST, to);
    request.add(RTA_OIF, &index_, sizeof index_);
    if (!source.empty()) add_bytes(request, RTA_PREFSRC, {source});
    socket_.ask(request, fmt::format("route {}/{} to {}", to.text, to.prefix, name_));
}

void Link::set_ipv4_option(std::string_view name, std::string_view value) const {
    sys::write_control(FdRef::cwd(), fmt::format("/proc/sys/net/ipv4/conf/{}/{}", name_, name),
                       value);
}

}  // namespace stockade::vm
