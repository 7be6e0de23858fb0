// The credentials and certificates that Podman and Docker already have for a registry.
#pragma once

#include <optional>
#include <string>

#include "runtime/registry/client/http.hpp"
#include "runtime/registry/reference.hpp"

namespace stockade::registry {

struct Login {
    std::string basic;           // "USER:PASSWORD" in base64.
    std::string identity_token;  // An OAuth refresh token, in place of a password.
    std::string origin;          // Names it in messages.
};

// From the first file that has an entry for the repository. `auth_file` may be empty.
std::optional<Login> find_login(const Reference& reference, const std::string& auth_file);

// From the host's folder in certs.d.
Certificates find_certificates(const std::string& host);

}  // namespace stockade::registry
