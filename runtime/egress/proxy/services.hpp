#pragma once

#include "runtime/egress/proxy/audit_log.hpp"
#include "runtime/egress/proxy/authority.hpp"
#include "runtime/egress/proxy/local_addresses.hpp"
#include "runtime/egress/proxy/resolver.hpp"
#include "runtime/egress/proxy/secret_store.hpp"
#include "runtime/egress/synthetic_addresses.hpp"

namespace stockade::egress {

// What every connection uses. The policies and the secrets can change whenever a task waits, so
// nothing keeps a reference into them.
struct Services {
    const Launch& launch;
    const SecretStore& secrets;
    Authority& authority;
    AuditLog& log;
    std::string proxy_authorization;  // For the company's proxy; empty if it needs none.
    Network network;
    SyntheticAddresses synthetic_addresses;
    Resolver resolver{network, launch.resolvers.servers, launch.resolvers.search};
    std::optional<Resolver> docker_resolver;
    LocalAddresses local_addresses;

    const Policies& policies() const { return launch.policies; }
    bool goes_through_company_proxy(const Destination& destination) const {
        return launch.company_proxy && launch.company_proxy->carries(destination);
    }
};

}  // namespace stockade::egress
