#include "oci/extensions/egress/plan.hpp"

#include <algorithm>

#include "runtime/egress/grants.hpp"
#include "runtime/egress/restrictions.hpp"
#include "runtime/policy/log_files.hpp"
#include "runtime/sys/error.hpp"

namespace stockade::oci {

egress::Launch plan_launch(const policy::OperatorConfig& config, const EgressRequest& request) {
    egress::Launch launch{
        .owner = request.id,
        .labels = request.labels,
        .policies = request.policies,
        .resolvers = egress::choose_resolvers(config, request.resolv_conf,
                                              request.policies.dials_from_host()),
        .company_proxy = egress::choose_company_proxy(config, request.policies.dials_from_host()),
        .trusted_certificates = egress::find_trusted_certificates(),
        .ca_files = egress::Settings::read(config).ca_files,
        .log = policy::log_path(policy::log_directory(config), request.id, policy::LogKind::egress),
        .log_max_bytes = config.log_max_bytes,
        .log_retention = config.log_retention};
    if (launch.policies.own) {
        launch.secrets = in_context(request.origin, [&] {
            return egress::grant_secrets(*launch.policies.own, config, request.pod_namespace);
        });
    }
    for (const egress::Secret& secret : launch.secrets) egress::warn_if_exposed(secret);
    if (launch.trusted_certificates.empty() && launch.ca_files.empty() &&
        !egress::CertifiedHosts::needed_by(launch).empty()) {
        throw Error("a secret or a rule by method needs the host's certificate bundle, such as {}",
                    egress::certificate_bundles[0]);
    }
    return launch;
}

egress::TrustFiles plan_process(jail::Plan& plan, const std::vector<std::string>& variables,
                                std::string prefix) {
    egress::restrict_process(plan);
    return {plan, variables, std::move(prefix)};
}

void require_trusted_resolvers(const policy::OperatorConfig& config, const egress::Policy& floor) {
    const bool allows_names =
        std::ranges::any_of(floor.allow, [](const egress::Rule& rule) { return !rule.range; });
    if (allows_names && config.engine != policy::OperatorConfig::Engine::none &&
        egress::Settings::read(config).resolvers.empty()) {
        throw Error(
            "{}: egress.resolvers: must name the cluster's DNS service, since floor.egress "
            "allows names and a pod can choose its own",
            config.path);
    }
}

}  // namespace stockade::oci
