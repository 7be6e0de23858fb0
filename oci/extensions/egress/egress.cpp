// io.stockade.egress: the hosts that the container may reach, through a proxy that logs them.
#include <algorithm>
#include <stockade/jail.hpp>

#include "oci/extensions/egress/attach.hpp"
#include "oci/extensions/egress/jail_proxy.hpp"
#include "oci/extensions/egress/live.hpp"
#include "oci/extensions/egress/release.hpp"
#include "oci/extensions/extension.hpp"
#include "oci/extensions/prepared.hpp"
#include "runtime/egress/grants.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr std::string_view sections[] = {"egress", "secrets"};

void check_config(const policy::OperatorConfig& config) {
    egress::Settings::read(config);
}

void check_policies(const Policies& policies) {
    egress::read_policies(policies.config, policies.annotation(egress::key));
}

std::unique_ptr<Setup> plan_exec(const Container& container, const Policies&, jail::Plan& plan) {
    restrict_exec(container, plan);
    return nullptr;
}

// Processes that were saved under a policy remember the proxy's synthetic addresses.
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

// What `inspect` shows. The monitor knows more than the record, if there is one.
struct Facts {
    explicit Facts(const LiveEgress& live);
    std::string describe() const;
    void write(json::Writer& out) const;

    GuardedNetns record;
    std::string policy = record.policy;
    std::string floor = record.floor;
    bool has_monitor = false;
    egress::Status status;
    std::vector<std::string> revoked;
};

Facts::Facts(const LiveEgress& live)
    : record(live.record()), has_monitor(live.has_running_monitor()) {
    if (!record.has_monitor) status.proxy = sys::find_process(record.proxy).pid();
    if (!has_monitor) return;
    status = live.status();
    const egress::Policies& policies = status.settings.policies;
    policy = egress::text_of(policies.own);
    floor = egress::text_of(policies.floor);
    if (policies.own) revoked = policies.own->secrets;
    std::erase_if(revoked, [&](const std::string& name) {
        return std::ranges::count(status.live_secrets, name) > 0;
    });
}

std::string Facts::describe() const {
    std::vector<std::string> parts;
    if (!policy.empty()) parts.push_back(policy + (policy == record.policy ? "" : " (changed)"));
    if (!floor.empty()) parts.push_back("floor: " + floor);
    if (!revoked.empty()) parts.push_back("revoked: " + text::join(revoked, " "));
    if (status.restarts > 0) {
        parts.push_back(
            fmt::format("restarts: {}, last because {}", status.restarts, status.last_exit));
    }
    if (status.proxy != 0) {
        parts.push_back(fmt::format("proxy PID {}", status.proxy));
    } else {
        parts.emplace_back(has_monitor ? "the proxy is being restarted" : "the proxy has died");
    }
    return text::join(parts, "; ");
}

void Facts::write(json::Writer& out) const {
    out.field("policy", policy).field("floor", floor);
    out.field("proxyPid", status.proxy).field("log", record.log);
    out.field("policyAtCreate", record.policy).key("revokedSecrets").list(revoked);
    out.field("restarts", status.restarts).field("lastExit", status.last_exit);
    out.field("lostLogLines", status.lost_lines);
}

InspectedLayer examine(const Inspected& subject) {
    const Container& container = subject.container;
    if (!container.record().uses(egress::key)) return {};
    const Facts facts(LiveEgress::of(container.root(), container.id()));
    const bool in_force = has_firewall(container);
    return {.in_force = in_force,
            .detail = (in_force ? "" : "the firewall has been removed; ") + facts.describe(),
            .facts = [facts](json::Writer& out) { facts.write(out); }};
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
    .plan_create = plan_egress,
    .plan_exec = plan_exec,
    .checkpoint = checkpoint,
    .check_start = require_firewall,
    .release = release_egress,
    .plan_jail = plan_jail,
    .inspect = {"egress", examine},
    .doctor = {"egress", try_egress},
    .try_config = egress::try_grants,
    .write_features = write_features,
};

}  // namespace stockade::oci
