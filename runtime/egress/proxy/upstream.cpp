#include "runtime/egress/proxy/upstream.hpp"

#include "runtime/egress/limits.hpp"
#include "runtime/egress/wire/http_response.hpp"

namespace stockade::egress {

std::string describe_proxy_refusal(int status) {
    if (status == 0) return "the company's proxy does not answer in HTTP";
    return fmt::format("the company's proxy answered {}{}", status,
                       status == 407 ? "; check egress.proxyCredentials" : "");
}

Task<bool> Upstream::connect(Destination destination, const Options& options) {
    is_proxied_ = services_.goes_through_company_proxy(destination);
    if (is_proxied_) {
        takes_absolute_form_ = options.avoids_tunnel && !options.uses_tls;
        co_await connect_to_company_proxy(options.first_family);
        if (!takes_absolute_form_) co_await open_tunnel(destination);
    } else {
        socket_ = co_await dialer_.dial(destination, options.first_family, options.judge);
        if (!socket_) co_return false;
    }
    if (options.uses_tls) co_await start_tls(server_tls_, destination.name);
    co_return true;
}

void Upstream::abort() {
    dialer_.cancel();
    if (socket_) socket_->abort();
}

Stream& Upstream::stream() const {
    if (server_tls_) return *server_tls_;
    if (proxy_tls_) return *proxy_tls_;
    return *socket_;
}

Task<> Upstream::connect_to_company_proxy(int first_family) {
    const CompanyProxy& proxy = *services_.launch.company_proxy;
    // The container could listen on an address of its own, and would be sent the credentials.
    const Dialer::Judge not_the_container = [this](const Endpoint& target) {
        const bool is_local = target.address.is_loopback() || synthetic_number(target.address) ||
                              target.address.raw().find_first_not_of('\0') == std::string::npos ||
                              services_.local_addresses.contains(target.address);
        const bool is_container = is_local && !services_.policies().dials_from_host();
        return Decision{is_container ? Verdict::deny : Verdict::allow};
    };
    try {
        socket_ = co_await dialer_.dial(proxy.server, first_family, not_the_container);
        if (!socket_) throw Error("its address is the container's own");
        if (proxy.uses_tls) co_await start_tls(proxy_tls_, proxy.server.name);
    } catch (const Error& error) {
        throw Error("the company's proxy {}: {}", proxy.server.text(), error.what());
    }
}

Task<> Upstream::open_tunnel(Destination destination) {
    HttpHead head{.method = "CONNECT", .target = destination.text()};
    if (!services_.proxy_authorization.empty()) {
        head.set("Proxy-Authorization", services_.proxy_authorization);
    }
    head.set("Host", head.target);
    Stream& proxy = stream();
    socket_->set_deadline(after_ms(2 * limits::connect_ms));
    co_await proxy.write(serialise_request(head));
    int status = 100;
    while (status / 100 == 1) {
        ResponseScanner response(false);
        for (;;) {
            proxy.input.erase(0, response.scan(proxy.input));
            if (response.done() || response.is_unframed()) break;
            const bool more = co_await proxy.read();
            if (!more) throw Error("the company's proxy closed the connection");
        }
        status = response.status();
    }
    if (status / 100 != 2) throw Error("{}", describe_proxy_refusal(status));
    socket_->set_deadline(never);
}

Task<> Upstream::start_tls(std::unique_ptr<TlsStream>& layer, std::string name) {
    layer = std::make_unique<TlsStream>(stream(), services_.authority.connect_to(name));
    socket_->set_deadline(after_ms(limits::connect_ms));
    co_await layer->handshake();
    socket_->set_deadline(never);
}

}  // namespace stockade::egress
