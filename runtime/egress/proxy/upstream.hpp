#pragma once

#include "runtime/egress/proxy/dialer.hpp"
#include "runtime/egress/proxy/tls_stream.hpp"

namespace stockade::egress {

// The proxy's connection to a server: direct or through the company's proxy, with or without TLS.
class Upstream {
public:
    struct Options {
        int first_family = AF_INET;
        bool uses_tls = false;
        // Requests go to a company's proxy in absolute form. Most allow CONNECT to port 443 only.
        bool avoids_tunnel = false;
        Dialer::Judge judge;  // Not asked about what the company's proxy resolves.
    };

    explicit Upstream(Services& services) : services_(services), dialer_(services) {}

    // False if the judge denies every address.
    Task<bool> connect(Destination destination, const Options& options);
    void abort();

    // The address that was dialled, unless that is the company's proxy.
    std::optional<Address> address() const {
        return is_proxied_ ? std::nullopt : dialer_.address();
    }
    bool is_proxied() const { return is_proxied_; }
    bool takes_absolute_form() const { return takes_absolute_form_; }
    // Null until a connection has been made.
    TcpStream* socket() const { return socket_.get(); }
    Stream& stream() const;

private:
    Task<> connect_to_company_proxy(int first_family);
    Task<> open_tunnel(Destination destination);
    Task<> start_tls(std::unique_ptr<TlsStream>& layer, std::string name);

    Services& services_;
    Dialer dialer_;
    bool is_proxied_ = false;
    bool takes_absolute_form_ = false;
    std::unique_ptr<TcpStream> socket_;
    std::unique_ptr<TlsStream> proxy_tls_;
    std::unique_ptr<TlsStream> server_tls_;
};

// Why the company's proxy has answered with this status.
std::string describe_proxy_refusal(int status);

}  // namespace stockade::egress
