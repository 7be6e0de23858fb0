#pragma once

#include "runtime/egress/proxy/openssl.hpp"
#include "runtime/egress/proxy/stream.hpp"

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

// TLS over another stream. Only writing writes to it, so one task may read while another writes.
class TlsStream final : public Stream {
public:
    // `session` is in its accepting or connecting state.
    TlsStream(Stream& transport, openssl::Owned<SSL> session);

    Task<> handshake(Deadline deadline);

    Task<bool> read(Deadline deadline) override;
    Task<> write(std::string_view bytes) override;
    Task<> finish() override;
    void abort() override { transport_.abort(); }

private:
    void take_input();
    bool decrypt();
    Task<> flush();

    Stream& transport_;
    openssl::Owned<SSL> session_;
};

}  // namespace stockade::egress
