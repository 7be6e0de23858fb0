#pragma once

#include <optional>
#include <string>

#include "runtime/egress/proxy/openssl.hpp"

namespace stockade::egress {

bool looks_like_tls(std::string_view bytes);
// The record that tells a TLS client "access denied", or else "internal error".
std::string tls_alert(bool denied);

// Finds the server name in a client's hello, with OpenSSL's parser and none of its handshake.
class HelloReader {
public:
    HelloReader();

    // Takes the next bytes of the connection. Gives the name, empty if the hello has none, once
    // the hello is whole. Anything but a hello is an Error.
    std::optional<std::string> feed(std::string_view bytes);

private:
    openssl::Owned<SSL> session_;
    std::optional<std::string> name_;
    size_t size_ = 0;
};

}  // namespace stockade::egress
