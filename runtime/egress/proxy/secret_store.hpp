#pragma once

#include "runtime/egress/launch.hpp"
#include "runtime/egress/proxy/authority.hpp"
#include "runtime/egress/wire/http_message.hpp"

namespace stockade::egress {

// The real values of the secrets, which exist nowhere but here and in their files.
class SecretStore {
public:
    // Reads the files.
    explicit SecretStore(const Launch& launch);

    // The authority's certificate; empty without secrets.
    std::string certificate() const { return authority_ ? authority_->certificate() : ""; }
    Authority& authority() { return *authority_; }

    bool has_secret_for(std::string_view name, std::uint16_t port) const;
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
    std::optional<Authority> authority_;
};

}  // namespace stockade::egress
