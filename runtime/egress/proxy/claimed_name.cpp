#include "runtime/egress/proxy/claimed_name.hpp"

#include "runtime/egress/limits.hpp"
#include "runtime/egress/proxy/http_relay.hpp"
#include "runtime/egress/proxy/tls_hello.hpp"

namespace stockade::egress {

Task<std::string> read_claimed_name(TcpStream& client, const Destination& destination,
                                    bool is_required, Protocol& protocol) {
    const std::string advice = fmt::format("add 'tcp:{}'", destination.text());
    if (client.input.empty()) {
        throw Error("the client sent nothing; if the server speaks first, {}", advice);
    }
    if (looks_like_tls(client.input)) {
        protocol = Protocol::tls;
        HelloReader hello;
        for (size_t seen = 0;;) {
            if (auto name = hello.feed(std::string_view(client.input).substr(seen))) {
                co_return *name;
            }
            if (seen == 0) client.set_deadline(after_ms(limits::handshake_ms));
            seen = client.input.size();
            const bool more = co_await client.read();
            if (!more) throw Error("the client left before it named a server");
        }
    }
    if (is_required) {
        client.set_deadline(after_ms(limits::handshake_ms));
        co_await await_first_byte(client);
    }
    if (!looks_like_http(client.input)) {
        protocol = Protocol::opaque;
        throw Error("neither TLS nor HTTP/1; for other protocols, {}", advice);
    }
    protocol = Protocol::http;
    RequestReader request;
    co_await read_head(client, request);
    const std::string host = request_host(request.head());
    // The filter gives such an HTTP/1.0 request the right Host.
    co_return host.empty() ? destination.name : host;
}

}  // namespace stockade::egress
