// What a container and `stockade jail` decide alike about their egress. Nothing is made here.
#pragma once

#include "runtime/egress/launch.hpp"
#include "runtime/egress/trust.hpp"
#include "runtime/policy/operator_config.hpp"

namespace stockade::oci {

struct EgressRequest {
    std::string id;
    policy::Labels labels;
    egress::Policies policies;
    std::string origin;         // Names the container's own policy in messages.
    std::string pod_namespace;  // Empty unless the operator trusts the engine's word for it.
    std::string resolv_conf;    // The text that the workload's search domains come from.
};

// Checks the request against the operator's grants, and gives the proxy's settings.
egress::Launch plan_launch(const policy::OperatorConfig& config, const EgressRequest& request);

// Restricts the process, and gives it `variables` and the files that they name. The files' paths on
// the host start with `prefix`.
egress::TrustFiles plan_process(jail::Plan& plan, const std::vector<std::string>& variables,
                                std::string prefix);

// A pod chooses its own DNS server, which could lead the floor's names to any address. So this
// throws if the operator has not chosen one.
void require_trusted_resolvers(const policy::OperatorConfig& config, const egress::Policy& floor);

}  // namespace stockade::oci
