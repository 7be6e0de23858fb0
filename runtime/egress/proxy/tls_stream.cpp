#include "runtime/egress/proxy/tls_stream.hpp"

namespace stockade::egress {

// OpenSSL reads the transport's input and writes to `encrypted_`. Its own memory BIO would copy
// everything once more, and never shrinks.
BIO_METHOD* TlsStream::bio_method() {
    static BIO_METHOD* const method = [] {
        BIO_METHOD* made = ::BIO_meth_new(BIO_TYPE_SOURCE_SINK, "stream");
        if (made == nullptr) openssl::fail("set up TLS");
        ::BIO_meth_set_read(made, [](BIO* bio, char* bytes, int size) {
            auto& self = *static_cast<TlsStream*>(::BIO_get_data(bio));
            const size_t copied = self.transport_.input.copy(bytes, size, self.used_);
            self.used_ += copied;
            BIO_clear_retry_flags(bio);
            if (copied == 0) BIO_set_retry_read(bio);
            return copied == 0 ? -1 : static_cast<int>(copied);
        });
        ::BIO_meth_set_write(made, [](BIO* bio, const char* bytes, int size) {
            static_cast<TlsStream*>(::BIO_get_data(bio))->encrypted_.append(bytes, size);
            return size;
        });
        ::BIO_meth_set_ctrl(
            made, [](BIO*, int command, long, void*) -> long { return command == BIO_CTRL_FLUSH; });
        return made;
    }();
    return method;
}

TlsStream::TlsStream(Stream& transport, openssl::Owned<SSL> session)
    : transport_(transport), session_(std::move(session)) {
    BIO* bio = openssl::own(::BIO_new(bio_method())).release();
    ::BIO_set_data(bio, this);
    ::BIO_set_init(bio, 1);
    ::SSL_set_bio(session_.get(), bio, bio);
}

void TlsStream::drop_used_input() {
    transport_.input = transport_.take_input().substr(std::exchange(used_, 0));
}

Task<> TlsStream::flush() {
    std::string bytes;
    bytes.swap(encrypted_);
    return transport_.write(std::move(bytes));
}

Task<> TlsStream::handshake() {
    for (;;) {
        const int result = ::SSL_do_handshake(session_.get());
        drop_used_input();
        if (const long verdict = ::SSL_get_verify_result(session_.get()); verdict != X509_V_OK) {
            ::ERR_clear_error();
            throw Error("the server's certificate: {}", ::X509_verify_cert_error_string(verdict));
        }
        if (result != 1 && ::SSL_get_error(session_.get(), result) != SSL_ERROR_WANT_READ) {
            openssl::fail("TLS handshake");
        }
        co_await flush();
        if (result == 1) co_return;
        const bool more = co_await transport_.read();
        if (!more) throw Error("TLS handshake: the peer closed the connection");
    }
}

// Decrypts all that has come. False once the peer has said that nothing follows.
bool TlsStream::decrypt() {
    for (char plain[SSL3_RT_MAX_PLAIN_LENGTH];;) {
        const int size = ::SSL_read(session_.get(), plain, sizeof plain);
        if (size > 0) {
            input.reserve(input.size() + size + transport_.input.size() - used_);
            input.append(plain, size);
            continue;
        }
        drop_used_input();
        const int outcome = ::SSL_get_error(session_.get(), size);
        if (outcome != SSL_ERROR_WANT_READ && outcome != SSL_ERROR_ZERO_RETURN) {
            openssl::fail("read TLS");
        }
        return outcome == SSL_ERROR_WANT_READ;
    }
}

Task<bool> TlsStream::read() {
    const size_t before = input.size();
    while (decrypt() && input.size() == before) {
        // Many peers close without saying so. HTTP's own framing shows what is cut short.
        const bool more = co_await transport_.read();
        if (!more) break;
    }
    co_return input.size() > before;
}

// Not a coroutine, so that the plain text is freed before the wait for a slow peer.
Task<> TlsStream::write(std::string bytes) {
    if (!bytes.empty()) {
        constexpr size_t record_overhead = 32;
        encrypted_.reserve(encrypted_.size() + bytes.size() +
                           (bytes.size() / SSL3_RT_MAX_PLAIN_LENGTH + 1) * record_overhead);
        openssl::check(::SSL_write(session_.get(), bytes.data(), static_cast<int>(bytes.size())),
                       "write TLS");
        std::string().swap(bytes);
    }
    return flush();
}

Task<> TlsStream::finish() {
    if (::SSL_shutdown(session_.get()) < 0) ::ERR_clear_error();
    co_await flush();
    co_await transport_.finish();
}

}  // namespace stockade::egress
