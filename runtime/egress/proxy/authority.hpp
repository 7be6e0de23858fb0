#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/egress/proxy/openssl.hpp"
#include "runtime/egress/rule.hpp"

namespace stockade::egress {

// Both ends of the TLS that the proxy intercepts to insert a secret. Its key never leaves memory,
// and its certificate is good for the secrets' hosts alone.
class Authority {
public:
    // `trusted` is the PEM bundle that real servers are verified against.
    Authority(const std::vector<Rule>& hosts, std::string trusted);

    std::string certificate() const;

    // A session that presents a certificate for `name` to the container.
    openssl::Owned<SSL> accept_as(const std::string& name);
    // A session that completes only with a server that proves to be `name`.
    openssl::Owned<SSL> connect_to(const std::string& name);

private:
    openssl::Owned<X509> issue(const std::string& name) const;

    openssl::Owned<EVP_PKEY> key_;
    openssl::Owned<X509> certificate_;
    std::string trusted_;
    // Made on first use: reading the bundle takes longer than starting a container.
    openssl::Owned<EVP_PKEY> server_key_;
    openssl::Owned<SSL_CTX> server_context_;
    openssl::Owned<SSL_CTX> client_context_;
    std::map<std::string, openssl::Owned<X509>> issued_;
};

}  // namespace stockade::egress
