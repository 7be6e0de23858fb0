#include "runtime/egress/proxy/connection.hpp"

#include <algorithm>

#include "runtime/egress/limits.hpp"
#include "runtime/egress/proxy/tls_hello.hpp"
#include "runtime/egress/wire/http_response.hpp"

namespace stockade::egress {
namespace {

struct ProxyRequest {
    Destination destination;
    Entrance entrance = Entrance::tunnel;
};

// The head of a CONNECT is used up. Any other stays in the input, to be forwarded.
Task<ProxyRequest> read_proxy_request(TcpStream& client) {
    if (looks_like_tls(client.input)) {
        throw Error("in the container, the company's proxy must have an http:// URL");
    }
    RequestReader reader;
    const size_t length = co_await read_head(client, reader);
    const HttpHead& head = reader.head();
    ProxyRequest request;
    if (head.method == "CONNECT") {
        const auto destination = Destination::parse(head.target, 0);
        if (!destination) throw Error("CONNECT needs a host and a port");
        client.input.erase(0, length);
        request.destination = *destination;
        co_return request;
    }
    const auto target = AbsoluteTarget::parse(head.target);
    if (!target) throw Error("a request to the company's proxy needs an http:// or https:// URL");
    request.destination = target->destination;
    request.entrance = target->is_https ? Entrance::https_url : Entrance::http_url;
    co_return request;
}

// What a client means by the address that it dialled: the name, if the address is synthetic.
Destination destination_of(SyntheticAddresses& synthetic_addresses, const Endpoint& dialled) {
    std::string name = synthetic_addresses.name_at(dialled.address);
    if (name.empty()) return {{}, dialled.address, dialled.port};
    return {std::move(name), {}, dialled.port};
}

}  // namespace

Connection::Connection(Services& services, Fd socket, const Endpoint& dialled)
    : services_(services), dialled_(dialled), client_(services.network, std::move(socket)) {}

Task<> Connection::serve(DnsService& dns) {
    if (dialled_.port == dns_port) co_return co_await dns.serve_stream(client_);
    const Destination destination = destination_of(services_.synthetic_addresses, dialled_);
    const bool is_proxied = co_await is_for_company_proxy(destination);
    if (is_proxied) {
        co_await serve_as_company_proxy();
    } else {
        co_await serve_flow(destination, Entrance::redirected);
    }
}

Task<bool> Connection::is_for_company_proxy(Destination destination) {
    const auto& proxy = services_.launch.company_proxy;
    if (!proxy || destination.port != proxy->server.port) co_return false;
    if (destination == proxy->server) co_return true;
    if (!destination.name.empty() || proxy->server.name.empty()) co_return false;
    // The operator gave its name, and the image or its /etc/hosts may have its address.
    const auto wake = std::make_shared<Timer>(services_.network.executor);
    const auto lookup = services_.resolver.look_up(proxy->server.name, wake);
    const auto found = [&] {
        return std::ranges::count(lookup->addresses, destination.address) > 0;
    };
    while (!found() && !lookup->is_complete()) co_await wait(*wake);
    co_return found();
}

// The client never talks to that proxy itself, so the policy sees each destination.
Task<> Connection::serve_as_company_proxy() {
    client_.set_deadline(after_ms(limits::first_byte_ms));
    bool more = co_await await_first_byte(client_);
    client_.set_deadline(never);
    while (more) {
        ProxyRequest request;
        std::string problem;
        try {
            request = co_await read_proxy_request(client_);
        } catch (const Error& error) {
            problem = error.what();
        }
        if (!problem.empty()) {
            const Destination& proxy = services_.launch.company_proxy->server;
            services_.log.write({.kind = "http",
                                 .name = proxy.host(),
                                 .port = proxy.port,
                                 .decision = denial(problem)});
            co_return co_await answer_and_close(client_, plain_response("403 Forbidden", problem));
        }
        // A client that resolves names itself sends their synthetic addresses.
        Destination& destination = request.destination;
        if (request.entrance == Entrance::tunnel && destination.name.empty()) {
            destination = destination_of(services_.synthetic_addresses,
                                         {destination.address, destination.port});
        }
        more = co_await serve_flow(destination, request.entrance);
    }
}

Task<bool> Connection::serve_flow(Destination destination, Entrance entrance) {
    flow_.emplace(services_, client_, std::move(destination), entrance, dialled_.family());
    const bool has_other_request = co_await flow_->serve();
    flow_.reset();
    co_return has_other_request;
}

void Connection::check_client() {
    const TcpStream::Peer peer = client_.peer();
    client_has_finished_ = peer != TcpStream::Peer::open;
    if (peer == TcpStream::Peer::gone) end();
}

void Connection::tick() {
    check_client();
    client_.release_idle_buffers();
    if (flow_) flow_->tick();
}

void Connection::recheck() {
    if (flow_) flow_->recheck();
}

void Connection::end() {
    if (flow_) flow_->end();
    client_.abort();
}

}  // namespace stockade::egress
