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
    // Whether a grant for that host has a method and a path.
    bool limits_requests_to(std::string_view name, std::uint16_t port) const;
    // Replaces the placeholders of the secrets whose grants cover the request, each in its own
    // header. Returns the names of those that it found.
    std::vector<std::string> insert(HttpHead& head, const Request& request) const;

private:
    struct Entry : Secret {
        bool is_for(std::string_view host, std::uint16_t port) const;
        std::string value;
    };

    std::vector<Entry> entries_;
};

// The value of an Authorization field for "USER:PASSWORD".
std::string basic_credentials(std::string_view login);

}  // namespace stockade::egress
