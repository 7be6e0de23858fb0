#pragma once

#include "runtime/egress/launch.hpp"
#include "runtime/egress/wire/http_message.hpp"

namespace stockade::egress {

// The real values of the secrets, which the container never sees.
class SecretStore {
public:
    // `values` has one for each secret. An empty value means that the secret is revoked.
    SecretStore(const std::vector<Secret>& secrets, const std::vector<std::string>& values);

    // True also while the secret is revoked, so that open connections get it when it returns.
    bool has_secret_for(std::string_view name, std::uint16_t port) const;
    // Whether the secret of that name is granted and has a value.
    bool is_live(std::string_view secret) const;
    // Replaces the placeholders of that host's secrets, each in its own header, and adds the names
    // of those that it found to `used`.
    void insert(HttpHead& head, std::string_view name, std::uint16_t port,
                std::vector<std::string>& used) const;

private:
    struct Entry : Secret {
        bool is_for(std::string_view host, std::uint16_t port) const;
        std::string value;
    };

    std::vector<Entry> entries_;
};

}  // namespace stockade::egress
