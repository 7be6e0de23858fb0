// The sections "egress" and "secrets" of the operator config.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/egress/company_proxy.hpp"
#include "runtime/policy/operator_config.hpp"

namespace stockade::egress {

// Names the policy in annotations, floors and profiles.
inline constexpr std::string_view key = "egress";

struct SecretGrant {
    std::string name;
    std::string file;
    std::vector<std::string> hosts;
    std::string header;
    std::string env;                      // The placeholder's variable, if one is named.
    std::vector<std::string> namespaces;  // Empty: any container may name it.
};

struct Settings {
    static Settings read(const policy::OperatorConfig& config);

    std::vector<std::string> resolvers;
    bool host_upstream = false;
    bool shared_netns = false;
    std::vector<std::string> ca_files;
    std::optional<CompanyProxy> proxy;
    std::vector<SecretGrant> secrets;
};

}  // namespace stockade::egress
