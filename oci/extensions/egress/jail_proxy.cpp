#include "oci/extensions/egress/jail_proxy.hpp"

#include <sched.h>

#include <algorithm>

#include "oci/extensions/egress/container_files.hpp"
#include "oci/extensions/egress/plan.hpp"
#include "oci/extensions/policies.hpp"
#include "oci/jail/private_files.hpp"
#include "runtime/egress/grants.hpp"
#include "runtime/egress/log_files.hpp"
#include "runtime/egress/netns.hpp"
#include "runtime/jail/spawn.hpp"
#include "runtime/library/obstacles.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

// The proxy never sees loopback traffic, so a rule for 127.0.0.1 or ::1 works as --host-port does.
Ports loopback_ports(egress::Policies policies) {
    // These ports are dialled by address, which "private:" does not allow.
    const auto is_behind_names = [](const egress::Rule& rule) { return rule.behind_names; };
    std::erase_if(policies.own->allow, is_behind_names);
    if (policies.floor) std::erase_if(policies.floor->allow, is_behind_names);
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
                log::warn("--egress: the host's port {} stays closed: {}", port,
                          decision.rule.empty() ? "the operator's floor has no rule for it"
                                                : decision.reason);
            } else if (std::ranges::count(ports.host_ports, port, &PortPair::on_host) == 0) {
                ports.host_ports.push_back({port, port});
            }
        }
    }
    return ports;
}

}  // namespace

JailEgress::JailEgress(const Settings& settings, const std::string& written) {
    const std::string origin = "--egress";
    const auto config = current_config(settings);
    egress::Policies policies = egress::read_policies(config, std::nullopt);
    policies.own = egress::Policy::parse(
        policy::expand_profiles(policy::read_policy(origin, written), egress::key, config));
    policies.own->host_upstream = true;
    policies.own_is_trusted = true;
    const auto resolv_conf = sys::read_file_if_exists(FdRef::cwd(), "/etc/resolv.conf");
    launch_ = plan_launch(config, {.id = fmt::format("jail-{}", ::getpid()),
                                   .policies = policies,
                                   .origin = origin,
                                   .resolv_conf = resolv_conf.value_or("")});
    launch_.ends_with_us = true;
    loopback_.emplace(loopback_ports(launch_.policies));
    if (policies.own->audit)
        log::warn("afterwards, run: stockade egress suggest {}", launch_.owner);
}

JailEgress::~JailEgress() {
    log::attempt([&] { stop(); });
}

void JailEgress::stop() {
    if (proxy_) egress::stop_proxy(proxy_->process());
    proxy_.reset();
    trust_.remove();
    egress::remove_empty_log(launch_.log);
}

void JailEgress::adjust(jail::Plan& plan) {
    stop();  // A jail that fails is tried again with fewer layers.
    constexpr int needed = CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWNS;
    if ((plan.namespaces.create & needed) != needed) {
        throw Error("--egress needs the jail's own network, PID and mount namespaces");
    }
    loopback_->adjust(plan);
    for (const egress::Secret& secret : launch_.secrets) {
        mask_secret_file(plan.root.value(), secret.file);
    }
    // A jail has no state folder. These files are removed as soon as they are mounted.
    const std::string log_dir = sys::parent_of(launch_.log);
    sys::make_directories(log_dir, 0700);
    trust_ = plan_process(plan, egress::shared_variables(launch_),
                          sys::join_path(log_dir, launch_.owner + "."));
    trust_.remove();  // A killed jail with the same PID may have left them.
    trust_.write([&](const std::string& path) { return read_in_root(plan.root.value(), path); },
                 launch_.ca_files, {});
}

void JailEgress::on_mounted(const sys::Process& jailed) {
    loopback_->on_mounted(jailed);
    proxy_.emplace(launch_.owner);
    trust_.add_authority(proxy_->start(launch_, egress::open_guardable_netns(jailed.pid())));
    trust_.remove();
    proxy_->await_serving();
}

void try_egress_proxy() {
    jail::Plan plan{.namespaces = {.create = CLONE_NEWNET | CLONE_NEWPID}};
    if (library::needs_user_namespace()) {
        plan.namespaces.create |= CLONE_NEWUSER;
        plan.namespaces.maps = library::own_id_maps();
    }
    jail::Supervision nobody;
    nobody.foreground = true;
    const jail::Spawned idle(plan, nobody);
    const egress::Launch launch{
        .owner = "doctor", .policies = {.own = egress::Policy()}, .ends_with_us = true};
    egress::NewProxy proxy(launch.owner);
    const Undo stop([&] { egress::stop_proxy(proxy.process()); });
    proxy.start(launch, egress::open_guardable_netns(idle.process().pid()));
    proxy.await_serving();
}

}  // namespace stockade::oci
