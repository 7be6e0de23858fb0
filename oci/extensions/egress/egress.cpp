// io.stockade.egress: the hosts that the container may reach, through a proxy that logs them.
#include <stockade/jail.hpp>

#include "oci/extensions/egress/jail_proxy.hpp"
#include "oci/extensions/egress/netns_guard.hpp"
#include "oci/extensions/extension.hpp"
#include "oci/extensions/prepared.hpp"
#include "runtime/egress/grants.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr std::string_view sections[] = {"egress", "secrets"};

class EgressSetup final : public Setup {
public:
    explicit EgressSetup(EgressPlan plan) : plan_(std::move(plan)) {
        delays_process = plan_.is_guarded;
    }

    void before_fork(const Container& container, const Prepared& prepared) override {
        write_egress_files(plan_, container, prepared.plan.root.value());
    }

    void on_mounted(const Container& container, const Prepared& prepared,
                    const sys::Process& init) override {
        attach_egress(plan_, prepared.cgroup, container, init);
    }

private:
    EgressPlan plan_;
};

void check_config(const policy::OperatorConfig& config) {
    egress::Settings::read(config);
}

void check_policies(const Policies& policies) {
    egress::read_policies(policies.config, policies.annotation(egress::key));
}

std::unique_ptr<Setup> plan_create(Prepared& prepared) {
    EgressPlan plan = plan_egress(sys::parent_of(prepared.folder), prepared.record.id,
                                  prepared.spec, prepared.policies, prepared.plan);
    // Another container may yet bring a policy to a namespace that this one joins.
    if (!plan.is_guarded && plan.netns_path.empty()) return nullptr;
    if (plan.is_guarded) prepared.record.extensions.emplace_back(egress::key);
    return std::make_unique<EgressSetup>(std::move(plan));
}

std::unique_ptr<Setup> plan_exec(const Container& container, const Policies&, jail::Plan& plan) {
    restrict_exec(container, plan);
    return nullptr;
}

// Processes that were saved under a policy remember the proxy's stand-in addresses.
CheckpointTerms checkpoint(const Container& container, const Policies&, CriuUse) {
    CheckpointTerms terms;
    (container.record().uses(egress::key) ? terms.required : terms.excluded) = {"an egress policy"};
    return terms;
}

std::unique_ptr<library::JailSetup> plan_jail(const Settings& settings, const std::string& words,
                                              JailConfig& config) {
    if (config.share_network) throw Error("--egress and --share-net exclude each other");
    return std::make_unique<JailEgress>(settings, words);
}

InspectedLayer examine(const Inspected& subject) {
    const std::optional<EgressStatus> status = egress_status(subject.container);
    if (!status) return {};
    std::vector<std::string> parts;
    if (!status->policy.empty()) parts.push_back(status->policy);
    if (!status->floor.empty()) parts.push_back("floor: " + status->floor);
    if (!status->has_firewall) parts.emplace_back("the firewall has been removed");
    parts.push_back(status->proxy != 0 ? fmt::format("proxy PID {}", status->proxy)
                                       : "the proxy has died");
    return {.in_force = status->has_firewall,
            .detail = text::join(parts, "; "),
            .facts = [found = *status](json::Writer& out) {
                out.field("policy", found.policy).field("floor", found.floor);
                out.field("proxyPid", found.proxy).field("log", found.log);
            }};
}

Diagnosis try_egress(const Settings&) {
    try {
        try_egress_proxy();
    } catch (const Error& error) {
        return Diagnosis::missing(
            error.what(),
            "install stockade-egress and its libraries; the kernel needs the modules "
            "nft_chain_nat, nft_redir, nft_ct, nft_fib_inet and nft_reject_inet");
    }
    return Diagnosis::ok("the proxy starts, and nftables takes its rules");
}

void write_features(json::Writer& out) {
    out.field("io.stockade.egress.protocols", "dns,http,tcp,tls");
}

}  // namespace

extern constexpr Extension egress_extension{
    .name = egress::key,
    .annotation = {.key = egress::key,
                   .has_floor = true,
                   .has_profiles = true,
                   .sandbox_fallback = "none"},
    .sections = sections,
    .check_config = check_config,
    .check_policies = check_policies,
    .plan_create = plan_create,
    .plan_exec = plan_exec,
    .checkpoint = checkpoint,
    .check_start = require_firewall,
    .release = release_egress,
    .plan_jail = plan_jail,
    .inspect = {"egress", examine},
    .doctor = {"egress", try_egress},
    .try_config = egress::try_secrets,
    .write_features = write_features,
};

}  // namespace stockade::oci
