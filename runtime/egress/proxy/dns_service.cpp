#include "runtime/egress/proxy/dns_service.hpp"

#include <algorithm>

#include "runtime/egress/limits.hpp"

namespace stockade::egress {
namespace {

constexpr int batch = 64;  // From one socket, before the others are served.

// Over TCP, two bytes give each message's length.
size_t framed_size(std::string_view input) {
    if (input.size() < 2) return 2;
    return size_t{2} + (static_cast<std::uint8_t>(input[0]) << 8) +
           static_cast<std::uint8_t>(input[1]);
}

}  // namespace

Task<> DnsService::serve_datagrams(Fd socket) {
    const FdRef listener = socket;
    Descriptor descriptor(services_.network.executor, socket.release());
    for (;;) {
        co_await readable(descriptor);
        for (int i = 0; i < batch; ++i) {
            char query[512];  // Any question fits. The options after it are ignored.
            Peer peer;
            const ssize_t size = ::recvfrom(listener.get(), query, sizeof query, 0,
                                            reinterpret_cast<sockaddr*>(&peer.address), &peer.size);
            if (size < 0) break;
            spawn(services_.network.executor,
                  answer_datagram(listener, std::string(query, size), peer));
        }
    }
}

Task<> DnsService::answer_datagram(FdRef socket, std::string query, Peer peer) {
    const std::string reply = co_await answer(std::move(query));
    if (reply.empty()) co_return;
    // A reply that is lost is asked for again.
    ::sendto(socket.get(), reply.data(), reply.size(), 0,
             reinterpret_cast<sockaddr*>(&peer.address), peer.size);
}

Task<> DnsService::serve_stream(TcpStream& stream) {
    std::string& input = stream.input;
    for (;;) {
        stream.set_deadline(after_ms(limits::handshake_ms));
        while (input.size() < framed_size(input)) {
            const bool more = co_await stream.read();
            if (!more) co_return;
        }
        std::string reply = co_await answer(input.substr(2, framed_size(input) - 2));
        input.erase(0, framed_size(input));
        if (reply.empty()) co_return;
        reply.insert(0, {static_cast<char>(reply.size() >> 8), static_cast<char>(reply.size())});
        co_await stream.write(std::move(reply));
    }
}

Task<std::string> DnsService::answer(std::string message) {
    const auto query = DnsQuery::parse(message);
    if (!query) co_return std::string();
    if (query->question.empty()) co_return query->reply(DnsStatus::malformed);
    const auto name = canonical_name(query->name);
    if (!name) {
        log_denial(query->name, denial("not a host name"));
        co_return query->reply(DnsStatus::no_such_name);
    }
    const DnsStatus status = co_await status_of(*name);
    if (status != DnsStatus::ok || query->family == AF_UNSPEC ||
        (query->family == AF_INET6 && !has_ipv6_)) {
        co_return query->reply(status);
    }
    const auto number = services_.synthetic_addresses.number_of(*name, after_ms(0));
    if (number) co_return query->reply(DnsStatus::ok, synthetic_address(*number, query->family));
    log_denial(*name, denial("too many different names"));
    co_return query->reply(DnsStatus::failure);
}

Task<DnsStatus> DnsService::status_of(std::string name) {
    const Launch& launch = services_.launch;
    // An image may have HTTPS_PROXY set to it. Each request is then judged by its destination.
    const auto resolves = [&](std::string_view each) {
        return launch.company_proxy && each == launch.company_proxy->server.name;
    };
    if (resolves(name)) co_return DnsStatus::ok;

    const std::vector<std::string_view> short_names = launch.resolvers.short_names(name);
    if (const Decision decision = launch.policies.judge_lookup(name); !decision.passes()) {
        // A resolver tries the search domains before an allowed name. That is not worth a log line.
        const auto is_allowed = [&](std::string_view each) {
            return resolves(each) || launch.policies.judge_lookup(each).passes();
        };
        if (std::ranges::none_of(short_names, is_allowed)) log_denial(name, decision);
        co_return DnsStatus::no_such_name;
    }
    if (short_names.empty()) co_return DnsStatus::ok;
    // The company's proxy and Docker know names that our servers do not.
    const bool is_proxied = services_.goes_through_company_proxy({name, {}, 443});
    if ((is_proxied || launch.resolvers.docker) && launch.policies.lists(name)) {
        co_return DnsStatus::ok;
    }

    // A search must go on past a name that a wildcard allows but that does not exist.
    const DnsStatus status = co_await check_existence(name);
    if (status == DnsStatus::failure && is_proxied) {
        // Only that proxy can resolve names here. A short name with a dot is likely a whole one.
        const bool has_dot = short_names.front().find('.') != std::string_view::npos;
        co_return has_dot ? DnsStatus::no_such_name : DnsStatus::ok;
    }
    co_return status;
}

Task<DnsStatus> DnsService::check_existence(std::string name) {
    if (pending_ == limits::pending_lookups) co_return DnsStatus::failure;
    const auto wake = std::make_shared<Timer>(services_.network.executor);
    const auto lookup = services_.resolver.look_up(name, wake);
    ++pending_;
    while (lookup->addresses.empty() && !lookup->is_complete()) co_await wait(*wake);
    --pending_;
    if (lookup->found_no_such_name()) co_return DnsStatus::no_such_name;
    co_return lookup->addresses.empty() ? DnsStatus::failure : DnsStatus::ok;
}

void DnsService::log_denial(const std::string& name, const Decision& decision) {
    services_.log.write({.kind = "dns", .name = name, .decision = decision});
}

}  // namespace stockade::egress
