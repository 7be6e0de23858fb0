// The section "registries" of the operator config.
#pragma once

#include <string>
#include <vector>

#include "runtime/policy/operator_config.hpp"
#include "runtime/registry/reference.hpp"

namespace stockade::json {
class Writer;
}

namespace stockade::registry {

// How registries are reached.
struct Access {
    static Access read(const json::Node& object);
    void write(json::Writer& out) const;
    // `authority` is that of an http:// URL, which leaves out the port 80.
    bool lists_plain_http(const std::string& authority) const;

    std::string auth_file;                // Searched before the engines' files.
    std::vector<std::string> plain_http;  // Hosts besides loopback that may be reached without TLS.
};

// Repositories from which a container's annotation may pull.
struct PullGrant {
    bool allows(const Reference& reference, std::string_view pod_namespace) const;

    std::string repository;               // "HOST/PATH", or "HOST/PATH/*" for all below it.
    std::vector<std::string> namespaces;  // Empty: any container.
};

struct Settings {
    static Settings read(const policy::OperatorConfig& config);

    Access access;
    std::vector<PullGrant> pull;
};

// Throws, with the line to add, unless a container of that pod namespace may pull `reference`.
void require_pull_grant(const policy::OperatorConfig& config, const Reference& reference,
                        std::string_view pod_namespace);

}  // namespace stockade::registry
