#pragma once

#include <openssl/evp.h>

#include <memory>
#include <string>
#include <string_view>

#include "runtime/sys/error.hpp"

namespace stockade::registry {

class Sha256 {
public:
    Sha256() {
        if (!context_ || EVP_DigestInit(context_.get(), EVP_sha256()) != 1) {
            throw Error("OpenSSL offers no SHA-256");
        }
    }

    Sha256& add(std::string_view bytes) {
        EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
        return *this;
    }

    // Each of these ends the computation.
    std::string hex() {
        unsigned char bytes[EVP_MAX_MD_SIZE];
        unsigned size = 0;
        EVP_DigestFinal(context_.get(), bytes, &size);
        std::string digits;
        for (unsigned i = 0; i < size; ++i) digits += fmt::format("{:02x}", bytes[i]);
        return digits;
    }
    std::string digest() { return "sha256:" + hex(); }

private:
    std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free};
};

}  // namespace stockade::registry
