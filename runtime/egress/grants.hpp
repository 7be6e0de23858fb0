// What a policy asks of the operator's config.
#pragma once

#include "runtime/egress/launch.hpp"
#include "runtime/egress/settings.hpp"

namespace stockade::egress {

// The floor and the container's own policy, with `upstream=host` checked against its grant.
Policies read_policies(const policy::OperatorConfig& config,
                       const std::optional<policy::Written>& annotation);

// The secrets that `policy` names. Throws for one not granted.
std::vector<Secret> grant_secrets(const Policy& policy, const policy::OperatorConfig& config,
                                  std::string_view pod_namespace);

// The one line of text in a file that has a secret or a password.
std::string read_secret_file(const std::string& path);
// The "USER:PASSWORD" of egress.proxyCredentials; empty if the company's proxy needs none.
std::string read_proxy_login(const Launch& launch);

// Warns if every user of the host can read the secret's file.
void warn_if_exposed(const Secret& secret);

// Throws for the first of the config's secrets and CA files that no container could use.
void try_grants(const policy::OperatorConfig& config);

// Where the proxy resolves names. `resolv_conf` is the text that the container sees, if its engine
// supplied it: an image's own could lead allowed names anywhere.
Resolvers choose_resolvers(const policy::OperatorConfig& config, std::string_view resolv_conf,
                           bool dials_from_host);

// The operator's `egress.proxy`, if there is one. Throws if the container could take its place.
std::optional<CompanyProxy> choose_company_proxy(const policy::OperatorConfig& config,
                                                 bool dials_from_host);

// Where distributions keep their certificate bundle.
inline constexpr const char* certificate_bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
};
// The host's; empty if it has none.
std::string find_trusted_certificates();

}  // namespace stockade::egress
