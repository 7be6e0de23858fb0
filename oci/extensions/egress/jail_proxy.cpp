#include "oci/extensions/egress/jail_proxy.hpp"

#include <sched.h>

#include <algorithm>

#include "oci/extensions/policies.hpp"
#include "runtime/egress/grants.hpp"
#include "runtime/egress/netns.hpp"
#include "runtime/egress/restrictions.hpp"
#include "runtime/egress/trust.hpp"
#include "runtime/jail/spawn.hpp"
#include "runtime/library/obstacles.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

// The proxy never sees loopback traffic, so a rule for 127.0.0.1 or ::1 works as --host-port does.
Ports loopback_ports(const egress::Policies& policies) {
    constexpr int most_per_rule = 64;
    Ports ports;
    for (const egress::Rule& rule : policies.own->allow) {
        if (rule.name == "localhost") {
            log::warn(
                "--egress: 'localhost' is the jail itself; for the host write 127.0.0.1:PORT");
        }
        if (!rule.range || rule.range->bits != 128 || !rule.ports) continue;
        const egress::Address& address = rule.range->first;
        if (address.text() != "127.0.0.1" && address.text() != "::1") continue;
        if (rule.ports->last - rule.ports->first >= most_per_rule) {
            log::warn("--egress: '{}' has more than {} ports, so they stay the jail's own",
                      rule.text(), most_per_rule);
            continue;
        }
        for (int number = rule.ports->first; number <= rule.ports->last; ++number) {
            const auto port = static_cast<std::uint16_t>(number);
            const egress::Decision decision = policies.judge_resolved({address, port}, true);
            if (!decision.passes()) {
                log::warn("--egress: the host's port {} stays closed: {}", port, decision.reason);
            } else if (std::ranges::count(ports.host_ports, port, &PortPair::on_host) == 0) {
                ports.host_ports.push_back({port, port});
            }
        }
    }
    return ports;
}

}  // namespace

JailEgress::JailEgress(const Settings& settings, const std::string& written) {
    const auto config = current_config(settings);
    egress::Policy own = egress::Policy::parse(
        policy::expand_profiles(policy::read_policy("--egress", written), egress::key, config));
    own.host_upstream = true;
    launch_ = {.owner = fmt::format("jail-{}", ::getpid()),
               .policies = egress::read_policies(config, std::nullopt),
               .resolvers = egress::host_resolvers(config),
               .secrets = in_context("--egress", [&] { return grant_secrets(own, config, ""); }),
               .log_max_bytes = config.log_max_bytes,
               .ends_with_us = true};
    launch_.policies.own = own;
    launch_.policies.own_is_trusted = true;
    loopback_.emplace(loopback_ports(launch_.policies));
    const std::string log_dir = policy::log_directory(config);
    log_ = egress::log_path(log_dir, launch_.owner);
    if (own.audit) log::warn("afterwards, run: stockade egress suggest {}", launch_.owner);
    if (launch_.secrets.empty()) return;
    launch_.trusted_certificates = egress::find_trusted_certificates();
    certificates_ = sys::join_path(log_dir, launch_.owner + ".crt");
}

JailEgress::~JailEgress() {
    log::attempt([&] { stop(); });
}

void JailEgress::stop() {
    if (proxy_) egress::stop_proxy(proxy_->process());
    proxy_.reset();
    egress::prune_log(log_);
    if (!certificates_.empty()) sys::remove_file(FdRef::cwd(), certificates_);
}

void JailEgress::adjust(jail::Plan& plan) {
    stop();  // A jail that fails is tried again with fewer layers.
    constexpr int needed = CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWNS;
    if ((plan.namespaces.create & needed) != needed) {
        throw Error("--egress needs the jail's own network, PID and mount namespaces");
    }
    egress::restrict_process(plan);
    loopback_->adjust(plan);
    if (certificates_.empty()) return;
    sys::make_directories(sys::parent_of(certificates_), 0700);
    egress::write_certificates(certificates_);
    egress::mount_certificates(plan, certificates_);
    egress::set_variables(plan, egress::secret_variables(launch_.secrets));
}

void JailEgress::on_mounted(const sys::Process& jailed) {
    loopback_->on_mounted(jailed);
    proxy_.emplace(launch_, egress::open_guardable_netns(jailed.pid()), egress::open_log(log_));
    const std::string certificate = proxy_->start();
    if (certificates_.empty()) return;
    egress::append_certificate(certificates_, certificate);
    sys::remove_file(FdRef::cwd(), certificates_);
}

void try_egress_proxy() {
    jail::Plan plan{.namespaces = {.create = CLONE_NEWNET | CLONE_NEWPID}};
    if (library::needs_user_namespace()) {
        plan.namespaces.create |= CLONE_NEWUSER;
        plan.namespaces.maps = library::own_id_maps();
    }
    jail::Supervision nobody;
    nobody.foreground = true;
    const jail::Spawned holder(plan, nobody);
    const auto discard = [] { return sys::open_at(FdRef::cwd(), "/dev/null", O_RDWR); };
    egress::NewProxy proxy(
        {.owner = "doctor", .policies = {.own = egress::Policy()}, .ends_with_us = true},
        egress::open_guardable_netns(holder.process().pid()), {discard(), discard()});
    const Undo stop([&] { egress::stop_proxy(proxy.process()); });
    proxy.start();
}

}  // namespace stockade::oci
