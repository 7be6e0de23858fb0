// Ownership and errors for OpenSSL's objects.
#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <memory>

#include "runtime/sys/error.hpp"

namespace stockade::egress::openssl {

struct Free {
    void operator()(BIO* object) const { ::BIO_free(object); }
    void operator()(EVP_PKEY* object) const { ::EVP_PKEY_free(object); }
    void operator()(SSL* object) const { ::SSL_free(object); }
    void operator()(SSL_CTX* object) const { ::SSL_CTX_free(object); }
    void operator()(X509* object) const { ::X509_free(object); }
    void operator()(X509_EXTENSION* object) const { ::X509_EXTENSION_free(object); }
};

template <class Object>
using Owned = std::unique_ptr<Object, Free>;

// Takes the cause from OpenSSL's queue, which it leaves empty for the next connection.
[[noreturn]] inline void fail(std::string_view operation) {
    const char* cause = ::ERR_reason_error_string(::ERR_peek_error());
    ::ERR_clear_error();
    throw Error("{}: {}", operation, cause != nullptr ? cause : "the peer gave up");
}

inline void check(long result, std::string_view operation) {
    if (result <= 0) fail(operation);
}

template <class Object>
Owned<Object> own(Object* object) {
    if (object == nullptr) fail("set up TLS");
    return Owned<Object>(object);
}

// All that a memory BIO contains.
inline std::string drain(BIO* buffer) {
    std::string bytes(::BIO_ctrl_pending(buffer), '\0');
    if (!bytes.empty()) ::BIO_read(buffer, bytes.data(), static_cast<int>(bytes.size()));
    return bytes;
}

}  // namespace stockade::egress::openssl
