#include "runtime/egress/proxy/tls_hello.hpp"

#include "runtime/egress/limits.hpp"

namespace stockade::egress {
namespace {

using openssl::own;

void use_memory(SSL* session) {
    auto incoming = own(::BIO_new(::BIO_s_mem()));
    auto outgoing = own(::BIO_new(::BIO_s_mem()));
    ::SSL_set_bio(session, incoming.release(), outgoing.release());
}

void give(SSL* session, std::string_view bytes) {
    if (bytes.empty()) return;
    openssl::check(
        ::BIO_write(::SSL_get_rbio(session), bytes.data(), static_cast<int>(bytes.size())),
        "buffer TLS");
}

// The extension is a list, but one with any second entry could be read in two ways.
std::string only_name_in(std::string_view list) {
    const auto is_length_of_rest = [&](size_t offset) {
        const size_t length = static_cast<std::uint8_t>(list[offset]) << 8 |
                              static_cast<std::uint8_t>(list[offset + 1]);
        return length == list.size() - offset - 2;
    };
    constexpr size_t name_offset = 5;
    const bool is_one_name = list.size() > name_offset && is_length_of_rest(0) &&
                             list[2] == TLSEXT_NAMETYPE_host_name && is_length_of_rest(3);
    return is_one_name ? std::string(list.substr(name_offset)) : std::string();
}

int note_name_and_pause(SSL* session, int* /*alert*/, void* /*unused*/) {
    const unsigned char* list = nullptr;
    size_t size = 0;
    ::SSL_client_hello_get0_ext(session, TLSEXT_TYPE_server_name, &list, &size);
    *static_cast<std::optional<std::string>*>(SSL_get_app_data(session)) =
        only_name_in({reinterpret_cast<const char*>(list), size});
    return SSL_CLIENT_HELLO_RETRY;
}

// Made on first use, since OpenSSL takes milliseconds and megabytes to start.
SSL_CTX* hello_context() {
    static const auto context = [] {
        auto made = own(::SSL_CTX_new(::TLS_server_method()));
        ::SSL_CTX_set_client_hello_cb(made.get(), note_name_and_pause, nullptr);
        return made;
    }();
    return context.get();
}

}  // namespace

bool looks_like_tls(std::string_view bytes) {
    return bytes.starts_with(char{SSL3_RT_HANDSHAKE});
}

std::string tls_alert(bool denied) {
    const char cause = denied ? SSL_AD_ACCESS_DENIED : SSL_AD_INTERNAL_ERROR;
    return {SSL3_RT_ALERT, TLS1_2_VERSION_MAJOR, TLS1_2_VERSION_MINOR, 0, 2, SSL3_AL_FATAL, cause};
}

HelloReader::HelloReader() : session_(own(::SSL_new(hello_context()))) {
    use_memory(session_.get());
    SSL_set_app_data(session_.get(), &name_);
}

std::optional<std::string> HelloReader::feed(std::string_view bytes) {
    bytes = bytes.substr(0, limits::header_bytes - size_);
    size_ += bytes.size();
    give(session_.get(), bytes);
    const int result = ::SSL_accept(session_.get());
    if (name_) return name_;
    if (::SSL_get_error(session_.get(), result) != SSL_ERROR_WANT_READ) {
        openssl::fail("malformed TLS hello");
    }
    if (size_ == limits::header_bytes) throw Error("the TLS hello is longer than {} bytes", size_);
    return std::nullopt;
}

}  // namespace stockade::egress
