#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/egress/launch.hpp"
#include "runtime/egress/proxy/openssl.hpp"

namespace stockade::egress {

// Makes the TLS sessions for both sides of a connection that the proxy decrypts. The monitor makes
// it, so a restarted proxy has the same key. That key is only ever in memory.
class Authority {
public:
    // Without `hosts` there is no key, and accept_as() throws.
    explicit Authority(const CertifiedHosts& hosts);

    // Gives it the PEM certificates that real servers are verified against.
    void trust(std::string certificates) { trusted_ = std::move(certificates); }

    // In PEM; empty without a key.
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
