#include "runtime/vm/network.hpp"

#include <arpa/inet.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "runtime/sys/child_task.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/helper.hpp"
#include "runtime/vm/links.hpp"

namespace stockade::vm {
namespace {

// Each has an alias, and the IPv4 aliases are numbered by one byte.
constexpr size_t max_addresses = 64;
constexpr std::uint32_t usual_mtu = 1500;
constexpr const char* forwarding_files[] = {"/proc/sys/net/ipv4/conf/all/forwarding",
                                            "/proc/sys/net/ipv6/conf/all/forwarding"};

template <class Work>
std::string run_in_namespace(const sys::Process& stand_in, const Work& work) {
    return sys::run_in_child([&] {
        enter_namespaces(stand_in, CLONE_NEWNET);
        return work();
    });
}

bool has_tap() {
    return ::if_nametoindex(guest_tap::name) != 0;
}

std::uint32_t mtu_of(sys::RouteSocket& socket, int index) {
    std::string link =
        socket.ask({RTM_GETLINK, 0, ifinfomsg{.ifi_index = index}}, "examine an interface").at(0);
    const nlattr* mtu = ::nlmsg_find_attr(sys::header_of(link), sizeof(ifinfomsg), IFLA_MTU);
    return mtu != nullptr ? ::nla_get_u32(mtu) : usual_mtu;
}

// The global addresses of all interfaces, and the smallest of their MTUs.
GuestNetwork read_addresses() {
    constexpr int loopback_index = 1;
    sys::RouteSocket socket;
    GuestNetwork network;
    for (std::string& message :
         socket.ask({RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{}}, "list addresses")) {
        const auto address = sys::body_of<ifaddrmsg>(message);
        const int index = static_cast<int>(address.ifa_index);
        if (address.ifa_scope != RT_SCOPE_UNIVERSE) continue;
        // On a point-to-point link, IFA_ADDRESS is the peer's.
        const nlattr* bytes = ::nlmsg_find_attr(sys::header_of(message), sizeof address, IFA_LOCAL);
        if (bytes == nullptr) {
            bytes = ::nlmsg_find_attr(sys::header_of(message), sizeof address, IFA_ADDRESS);
        }
        char text[INET6_ADDRSTRLEN];
        if (bytes == nullptr ||
            ::inet_ntop(address.ifa_family, ::nla_data(bytes), text, sizeof text) == nullptr) {
            continue;
        }
        network.addresses.push_back({text, address.ifa_prefixlen});
        if (index == loopback_index) continue;
        const std::uint32_t mtu = mtu_of(socket, index);
        network.mtu = network.mtu == 0 ? mtu : std::min(network.mtu, mtu);
    }
    if (network.addresses.size() > max_addresses) {
        throw Error("a VM takes at most {} addresses, and the network namespace has {}",
                    max_addresses, network.addresses.size());
    }
    // slirp4netns and pasta have MTUs near the largest, which a tap does not take.
    constexpr std::uint32_t largest_mtu = 65000;
    network.mtu = network.mtu == 0 ? usual_mtu : std::min(network.mtu, largest_mtu);
    return network;
}

// Docker redirects 127.0.0.11:53 to this port, but only for packets of the namespace's own sockets.
std::uint16_t find_resolver_port(const char* protocol) {
    const std::string table =
        sys::read_file(FdRef::cwd(), fmt::format("/proc/self/net/{}", protocol));
    const std::string address = fmt::format("{:08X}:", ::inet_addr("127.0.0.11"));
    for (const std::string_view line : text::words(table, "\n")) {
        const auto fields = text::words(line);
        if (fields.size() < 3 || !fields[1].starts_with(address)) continue;
        return text::to_integer<std::uint16_t>(fields[1].substr(address.size()), 16).value_or(0);
    }
    return 0;
}

void run_nft(std::string_view script) {
    const auto program = sys::find_program("nft");
    if (!program) throw Error("a VM's network needs nft, from the nftables package");
    const sys::Outcome outcome = sys::run_program(*program, {"nft", "-f", "-"}, script);
    if (outcome.wait_status == 0) return;
    throw Error("nft ended with {}: {}", sys::describe_exit(outcome.wait_status),
                outcome.output.substr(0, outcome.output.find('\n')));
}

// The namespace's forwarding settings, one digit for each family. If an earlier VM has turned them
// on and its table is still there, the original values are read from that.
std::string own_forwarding() {
    std::string values;
    for (const char* path : forwarding_files) {
        values += sys::read_file_if_exists(FdRef::cwd(), path).value_or("1").at(0);
    }
    const auto nft = sys::find_program("nft");
    if (!nft || values.find('1') == std::string::npos) return values;
    const std::string rules =
        sys::run_program(*nft, {"nft", "list", "table", "inet", "stockade_vm"}).output;
    constexpr std::string_view mark = "chain forwarding_was_";
    const size_t at = rules.find(mark);
    return at == std::string::npos ? values : rules.substr(at + mark.size(), values.size());
}

// With forwarding on, only the value 2 keeps the routes that came from router advertisements.
void keep_advertised_routes() {
    const Fd interfaces = sys::open_directory(FdRef::cwd(), "/proc/sys/net/ipv6/conf");
    for (const std::string& name : sys::list_directory(interfaces)) {
        const std::string file = name + "/accept_ra";
        if (sys::read_file(interfaces, file).starts_with('1'))
            sys::write_control(interfaces, file, "2");
    }
}

void route_to_guest(const GuestNetwork& network) {
    const bool has_ipv6 = std::ranges::any_of(network.addresses, &InterfaceAddress::is_ipv6);
    Link tap(guest_tap::name);
    // The proxy and Docker's resolver listen on loopback. The rules keep the guest from the rest.
    tap.set_ipv4_option("route_localnet", "1");
    tap.bring_up(network.mtu);
    tap.add_address({guest_tap::ipv4, 32});
    if (has_ipv6) tap.add_address({guest_tap::ipv6, 128});
    for (const Alias& each : aliases_of(network)) tap.add_route(each.alias);
    sys::write_control(FdRef::cwd(), forwarding_files[0], "1");
    if (!has_ipv6) return;
    keep_advertised_routes();
    sys::write_control(FdRef::cwd(), forwarding_files[1], "1");
}

}  // namespace

std::string GuestNetwork::encode() const {
    json::Writer out;
    out.object([&] {
        out.field("mtu", mtu).field("relaysLoopbackDns", relays_loopback_dns);
        out.key("addresses").array([&] {
            for (const InterfaceAddress& each : addresses) {
                out.object([&] { out.field("address", each.text).field("prefix", each.prefix); });
            }
        });
    });
    return out.text();
}

GuestNetwork GuestNetwork::decode(std::string_view text) {
    const json::Document document(text, "the guest's network");
    const json::Node root = document.root();
    return {.addresses = root["addresses"].list([](const json::Node& each) {
                return InterfaceAddress{each["address"].string(), each["prefix"].integer(0, 128)};
            }),
            .mtu = root["mtu"].as<std::uint32_t>(),
            .relays_loopback_dns = root["relaysLoopbackDns"].boolean()};
}

Fd make_tap(const sys::Process& stand_in) {
    sys::ChildTask task([&](FdRef) {
        sys::ChildTask::Result result;
        enter_namespaces(stand_in, CLONE_NEWNET);
        Fd tap(::open("/dev/net/tun", O_RDWR | O_CLOEXEC));
        if (!tap) return result;
        ifreq request{};
        std::string_view(guest_tap::name).copy(request.ifr_name, IFNAMSIZ - 1);
        request.ifr_flags = static_cast<short>(IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | IFF_TUN_EXCL);
        if (::ioctl(tap.get(), TUNSETIFF, &request) < 0) {
            if (errno != EBUSY) throw SysError(errno, "make the tap");
            throw Error(
                "another container of this network namespace has a VM, which has the namespace's "
                "addresses; a pod can run only one VM at a time");
        }
        result.descriptors.push_back(std::move(tap));
        return result;
    });
    std::vector<Fd> made = task.finish().descriptors;
    return made.empty() ? Fd() : std::move(made.front());
}

std::string read_forwarding(const sys::Process& stand_in) {
    return run_in_namespace(stand_in, own_forwarding);
}

GuestNetwork connect_tap(const sys::Process& stand_in, bool is_filtered) {
    return GuestNetwork::decode(run_in_namespace(stand_in, [&] {
        Routing routing{read_addresses()};
        if (routing.guest.addresses.empty()) return routing.guest.encode();
        if (!has_tap()) {
            throw Error("a VM's network needs /dev/net/tun, which this user cannot open");
        }
        if (!is_filtered) {
            routing.resolver_udp = find_resolver_port("udp");
            routing.resolver_tcp = find_resolver_port("tcp");
        }
        routing.guest.relays_loopback_dns = is_filtered || routing.resolver_udp != 0;
        routing.forwarding = own_forwarding();
        // First, since the tap carries nothing while it is down.
        run_nft(routing_rules(routing));
        route_to_guest(routing.guest);
        return routing.guest.encode();
    }));
}

void disconnect_tap(FdRef netns, const std::string& forwarding) {
    sys::run_in_child([&] {
        sys::check(::setns(netns.get(), CLONE_NEWNET), "enter the container's network namespace");
        if (has_tap()) return std::string();
        for (size_t i = 0; i < std::size(forwarding_files) && i < forwarding.size(); ++i) {
            if (forwarding[i] == '0') sys::write_control(FdRef::cwd(), forwarding_files[i], "0");
        }
        if (sys::find_program("nft"))
            run_nft("add table inet stockade_vm\ndelete table inet stockade_vm\n");
        return std::string();
    });
}

}  // namespace stockade::vm
