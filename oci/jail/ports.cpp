#include "oci/jail/ports.hpp"

#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <iterator>

#include "runtime/sys/child_task.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

// "PORT" or "HOST_PORT:JAIL_PORT"
std::vector<PortPair> parse_pairs(std::string_view flag, const std::vector<std::string>& values) {
    std::vector<PortPair> pairs;
    for (const std::string& written : values) {
        const auto parts = text::split(written, ':');
        const PortPair pair{text::to_integer<std::uint16_t>(parts.front()).value_or(0),
                            text::to_integer<std::uint16_t>(parts.back()).value_or(0)};
        if (parts.size() > 2 || pair.on_host == 0 || pair.in_jail == 0) {
            throw Error("{}: '{}' is not PORT or HOST_PORT:JAIL_PORT, from 1 to 65535", flag,
                        written);
        }
        if (std::ranges::count(pairs, pair) == 0) pairs.push_back(pair);
    }
    return pairs;
}

void add_routes(std::vector<Route>& routes, std::uint16_t port, std::uint16_t target) {
    for (const int family : {AF_INET, AF_INET6}) {
        if (Fd listener = listen_on_loopback(family, port)) {
            routes.push_back({std::move(listener), target});
        }
    }
}

void enter_network_of(const sys::Process& jailed) {
    const int types = CLONE_NEWNET | (library::needs_user_namespace() ? CLONE_NEWUSER : 0);
    sys::check(::setns(jailed.pidfd().get(), types), "enter the jail's network namespace");
}

// A socket stays in the network namespace in which it was made.
std::vector<Route> listen_in_jail(const PortPair& pair, const sys::Process& jailed) {
    sys::ChildTask task([&](FdRef) {
        enter_network_of(jailed);
        std::vector<Route> routes;
        add_routes(routes, pair.in_jail, pair.on_host);
        sys::ChildTask::Result result;
        for (Route& route : routes) result.descriptors.push_back(std::move(route.listener));
        return result;
    });
    sys::ChildTask::Result result = task.finish();
    std::vector<Route> routes;
    routes.reserve(result.descriptors.size());
    for (Fd& listener : result.descriptors) routes.push_back({std::move(listener), pair.on_host});
    return routes;
}

[[noreturn]] void run_relay(const std::vector<Route>& routes, JailSide side, FdRef stop) noexcept {
    try {
        std::vector<int> kept{stop.get()};
        for (const Route& route : routes) kept.push_back(route.listener.get());
        sys::close_descriptors(0, kept);
        relay_connections(routes, side, stop);
    } catch (const std::exception&) {
        ::_exit(1);
    }
    ::_exit(0);
}

}  // namespace

Ports Ports::parse(const std::vector<std::string>& published,
                   const std::vector<std::string>& host_ports) {
    Ports ports{parse_pairs("--publish", published), parse_pairs("--host-port", host_ports)};
    for (const PortPair& in : ports.published) {
        for (const PortPair& out : ports.host_ports) {
            if (in.on_host != out.on_host && in.in_jail != out.in_jail) continue;
            throw Error("--publish and --host-port both use port {}",
                        in.on_host == out.on_host ? in.on_host : in.in_jail);
        }
    }
    return ports;
}

PortForwarding::PortForwarding(const Ports& ports) : host_ports_(ports.host_ports) {
    for (const PortPair& pair : ports.published) {
        in_context("--publish", [&] { add_routes(published_, pair.on_host, pair.in_jail); });
    }
}

void PortForwarding::adjust(jail::Plan& plan) {
    stop();
    if ((plan.namespaces.create & CLONE_NEWNET) == 0) {
        throw Error("--publish and --host-port need the jail's own network namespace");
    }
}

void PortForwarding::on_mounted(const sys::Process& jailed) {
    running_ = sys::make_pipe();
    if (!published_.empty()) start_relay(published_, JailSide::server, jailed);
    std::vector<Route> routes;
    for (const PortPair& pair : host_ports_) {
        auto more = in_context("--host-port", [&] { return listen_in_jail(pair, jailed); });
        std::ranges::move(more, std::back_inserter(routes));
    }
    if (!routes.empty()) start_relay(routes, JailSide::client, jailed);
}

// The relay lives in the network namespace of the servers that it connects to.
void PortForwarding::start_relay(const std::vector<Route>& routes, JailSide side,
                                 const sys::Process& jailed) {
    const std::string pid = sys::run_in_child([&] {
        // The terminal's Ctrl-C and Ctrl-Z are for the program.
        sys::check(::setsid(), "start a session");
        if (side == JailSide::server) enter_network_of(jailed);
        sys::set_capabilities({});
        const sys::Process relay = sys::fork_process(CLONE_PARENT);
        if (!relay) run_relay(routes, side, running_.reader);
        return std::to_string(relay.pid());
    });
    // It is our child and has not been reaped, so the PID is still its own.
    relays_.push_back(sys::Process::open(text::to_integer<pid_t>(pid).value()));
}

void PortForwarding::stop() {
    running_ = {};
    for (const sys::Process& relay : std::exchange(relays_, {})) {
        // This fails for one that ended early and has been reaped with the jail's orphans.
        siginfo_t ended{};
        sys::retry([&] { return ::waitid(P_PIDFD, relay.pidfd().get(), &ended, WEXITED); });
    }
}

}  // namespace stockade::oci
