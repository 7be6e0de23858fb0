#pragma once

#include "runtime/egress/proxy/openssl.hpp"
#include "runtime/egress/proxy/stream.hpp"

namespace stockade::egress {

// TLS over another stream. Only writing writes to it, so one task may read while another writes.
// Asio's ssl::stream is not used, since it keeps four buffers of 17 KiB for every connection.
class TlsStream final : public Stream {
public:
    // `session` is in its accepting or connecting state.
    TlsStream(Stream& transport, openssl::Owned<SSL> session);

    Task<> handshake();

    Task<bool> read() override;
    Task<> write(std::string bytes) override;
    Task<> finish() override;
    TcpStream& socket() override { return transport_.socket(); }

private:
    static BIO_METHOD* bio_method();
    bool decrypt();
    void drop_used_input();
    Task<> flush();

    Stream& transport_;
    size_t used_ = 0;  // Of the transport's input.
    std::string encrypted_;
    openssl::Owned<SSL> session_;
};

}  // namespace stockade::egress
