// What the runtime and stockade-egress tell each other when the latter starts.
#pragma once

#include <string>
#include <vector>

#include "runtime/egress/company_proxy.hpp"
#include "runtime/egress/judge.hpp"
#include "runtime/policy/labels.hpp"
#include "runtime/policy/log_folder.hpp"

namespace stockade::egress {

// The one descriptor of stockade-egress after the standard three, which are /dev/null. The runtime
// sends a Launch as a document and then the network namespace, and gets a LaunchResult.
inline constexpr int runtime_fd = 3;

// The operator's grant of a secret. It does not contain the value.
struct Secret {
    std::string name;
    std::string file;
    std::vector<Rule> hosts;
    std::string header;
    std::string variable;
    std::string placeholder;
};

struct Resolvers {
    // The short names that a search domain turns into `name`.
    std::vector<std::string_view> short_names(std::string_view name) const;

    std::vector<Endpoint> servers;
    std::vector<std::string> search;
    std::optional<Endpoint> docker;  // Docker's own server, which knows the other containers.
};

struct Launch {
    std::string encode() const;
    static Launch decode(std::string_view text);

    std::string owner;  // The container whose policy this is.
    policy::Labels labels;
    Policies policies;
    Resolvers resolvers;
    std::optional<CompanyProxy> company_proxy;
    std::vector<Secret> secrets;
    std::string trusted_certificates;   // The path of the host's bundle, if it has one.
    std::vector<std::string> ca_files;  // The operator's further authorities.
    std::string log;                    // Its path. Empty: nothing is logged.
    std::uint64_t log_max_bytes = 0;
    policy::LogRetention log_retention;
    std::string control_socket;  // Its path. Empty: nothing can be asked or changed later.
    bool serves_vm = false;      // A micro-VM may run in the namespace.
    bool ends_with_us = false;   // It exits when the runtime closes its end of runtime_fd.
};

// The hosts for which the proxy can issue a certificate that the container trusts. This is fixed
// at the start, since running programs have already read the authority's certificate.
struct CertifiedHosts {
    static CertifiedHosts needed_by(const Launch& launch);

    bool empty() const { return !all && domains.empty(); }
    bool covers(const Rule& rule) const;

    bool all = false;
    std::vector<std::string> domains;  // Each with the names below it.
};

// Empty for no policy.
std::string text_of(const std::optional<Policy>& policy);

struct LaunchResult {
    std::string encode() const;
    static LaunchResult decode(std::string_view text);

    std::string error;
    std::string certificate;  // Of the proxy's authority, in PEM, if it has one.
};

}  // namespace stockade::egress
