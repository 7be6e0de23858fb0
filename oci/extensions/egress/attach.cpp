#include "oci/extensions/egress/attach.hpp"

#include <sched.h>

#include "oci/extensions/egress/container_files.hpp"
#include "oci/extensions/egress/early_proxy.hpp"
#include "oci/extensions/egress/plan.hpp"
#include "oci/extensions/egress/records.hpp"
#include "oci/extensions/egress/release.hpp"
#include "runtime/egress/firewall.hpp"
#include "runtime/egress/grants.hpp"
#include "runtime/egress/log_files.hpp"
#include "runtime/egress/netns.hpp"
#include "runtime/egress/restrictions.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/undo.hpp"
#include "runtime/vm/settings.hpp"

namespace stockade::oci {
namespace {

std::optional<GuardedNetns> find_guard(const std::string& root, const std::string& netns_path) {
    if (netns_path.empty()) return std::nullopt;
    auto guard = GuardedNetns::load(root, netns_inode(netns_path));
    return guard && guard->is_alive() ? guard : std::nullopt;
}

// A live change does not count: an engine restarts a pod's container with the same annotation.
void require_same_policies(const egress::Policies& ours, const GuardedNetns& guard) {
    if (ours.own && ours.own->text() != guard.policy) {
        throw Error("container {} gave this network namespace another egress policy: '{}'",
                    guard.owner, guard.policy.empty() ? guard.floor : guard.policy);
    }
    if (ours.floor && ours.floor->text() != guard.floor) {
        throw Error(
            "floor.egress has changed since container {0} set up this network namespace; run "
            "'stockade egress reload {0}'",
            guard.owner);
    }
}

void require_nobody_else(const std::string& root, const std::string& own_id, FdRef netns) {
    const ino_t inode = sys::status_of(netns).st_ino;
    // A container under a policy has a firewall, so without one here only the others are read. That
    // keeps the cost flat on a host where all are guarded.
    const bool has_firewall = egress::has_firewall(netns);
    const Fd root_folder = sys::open_directory(FdRef::cwd(), root);
    for (const std::string& id : Folder::list(root)) {
        if (id == own_id || (!has_firewall && Membership::exists(root_folder, id))) continue;
        const auto folder = Folder::find(root, id);
        std::optional<Record> other;
        if (folder) log::attempt([&] { other = Container::read_record(*folder); });
        if (other && netns_inode(netns_path_of(other->init.pid)) == inode &&
            sys::find_process(other->init)) {
            throw Error(
                "container {} already runs in this network namespace; give the policy to the "
                "first container, or set egress.sharedNetns",
                id);
        }
    }
}

// For a container without a policy that joins a namespace, to which another may yet bring one.
class UnguardedSetup final : public Setup {
public:
    explicit UnguardedSetup(std::string netns_path) : netns_path_(std::move(netns_path)) {}

    void on_mounted(const Container& container, const Prepared&, const sys::Process&) override {
        if (const auto guard = find_guard(container.root(), netns_path_)) {
            throw Error("egress: container {} set up this network namespace meanwhile; try again",
                        guard->owner);
        }
    }

private:
    std::string netns_path_;
};

class GuardedSetup final : public Setup {
public:
    GuardedSetup(Prepared& prepared, std::string netns_path,
                 const std::optional<GuardedNetns>& guard);

    void before_fork(const Container& container, const Prepared& prepared) override {
        if (!expects_to_join_) {
            in_context(egress::key, [&] { proxy_.emplace(container, prepared.cgroup); });
        }
        const auto read = [&](const std::string& path) {
            return read_in_root(prepared.plan.root.value(), path);
        };
        trust_.write(read, launch_.ca_files, prepared.spec.linux.mount_label);
    }

    void on_mounted(const Container& container, const Prepared& prepared,
                    const sys::Process& init) override {
        in_context(egress::key, [&] { attach(container, prepared, init); });
    }

    void on_confined() override {
        if (proxy_) in_context(egress::key, [&] { proxy_->await_serving(); });
    }

private:
    void attach(const Container& container, const Prepared& prepared, const sys::Process& init);
    GuardedNetns install(const Container& container, const Prepared& prepared, FdRef netns);
    void join(const Container& container, FdRef netns, GuardedNetns& guard) const;

    std::string netns_path_;  // Empty if the namespace is new.
    bool expects_to_join_;
    std::optional<EarlyProxy> proxy_;
    egress::Launch launch_;
    std::vector<std::string> shared_variables_;
    egress::TrustFiles trust_;
};

GuardedSetup::GuardedSetup(Prepared& prepared, std::string netns_path,
                           const std::optional<GuardedNetns>& guard)
    : netns_path_(std::move(netns_path)), expects_to_join_(guard.has_value()) {
    delays_process = true;
    const policy::OperatorConfig& config = prepared.policies.config;
    const auto annotation = prepared.policies.annotation(egress::key);
    jail::Plan& plan = prepared.plan;
    launch_ =
        plan_launch(config, {.id = prepared.record.id,
                             .labels = policy::Labels::from(prepared.record.annotations),
                             .policies = egress::read_policies(config, annotation),
                             .origin = annotation ? annotation->origin : "",
                             .pod_namespace = prepared.policies.pod.namespace_name,
                             .resolv_conf = plan.root ? mounted_resolv_conf(*plan.root) : ""});
    // A VM may join the namespace later, as in a pod.
    launch_.serves_vm = vm::Settings::read(config).enabled;
    if (launch_.policies.floor) require_trusted_resolvers(config, *launch_.policies.floor);
    if (guard) require_same_policies(launch_.policies, *guard);
    shared_variables_ = guard ? guard->variables : egress::shared_variables(launch_);
    egress::require_namespaces(plan);
    // A guest's capabilities give it no power over the firewall, so it keeps them.
    const std::string prefix = prepared.folder + "/";
    trust_ = prepared.record.in_vm ? egress::TrustFiles(plan, shared_variables_, prefix)
                                   : plan_process(plan, shared_variables_, prefix);
}

void GuardedSetup::attach(const Container& container, const Prepared& prepared,
                          const sys::Process& init) {
    const std::string root = container.root();
    const Fd netns = egress::open_guardable_netns(init.pid());
    const ino_t inode = sys::status_of(netns).st_ino;
    const NetnsLock lock(root, inode);
    auto guard = GuardedNetns::load(root, inode);
    const bool joins = guard && guard->is_alive();
    Membership{inode, netns_path_, joins ? guard->log : launch_.log, trust_.variables(),
               trust_.replaced()}
        .save(container.folder());
    if (joins) {
        if (proxy_) proxy_->discard(container);
        proxy_.reset();
        join(container, netns, *guard);
    } else if (launch_.policies.floor || launch_.policies.own) {
        if (guard) remove_proxy(*guard);
        guard = install(container, prepared, netns);
    } else {
        throw Error("the policy of this network namespace was removed meanwhile; try again");
    }
    guard->save_spare(container.folder());
    trust_.add_authority(guard->certificate);
}

GuardedNetns GuardedSetup::install(const Container& container, const Prepared& prepared,
                                   FdRef netns) {
    const std::string root = container.root();
    const policy::OperatorConfig& config = prepared.policies.config;
    if (!proxy_) proxy_.emplace(container, prepared.cgroup);
    GuardedNetns guard{.inode = sys::status_of(netns).st_ino,
                       .owner = container.id(),
                       .path = netns_path_,
                       .floor = egress::text_of(launch_.policies.floor),
                       .policy = egress::text_of(launch_.policies.own),
                       .log = launch_.log,
                       .variables = shared_variables_,
                       .cgroup = proxy_->cgroup(),
                       .proxy = proxy_->identity(),
                       .members = {{container.id(), container.record().init}},
                       .has_monitor = true,
                       .operator_config = config.path,
                       .pod_namespace = prepared.policies.pod.namespace_name,
                       .serves_vm = launch_.serves_vm};
    if (!config.path.starts_with('/')) {
        guard.operator_config = sys::join_path(sys::real_path("."), config.path);
    }
    guard.save(root);
    // The record is saved first. So if a container without a policy joins at the same time, either
    // this check finds that container, or that container finds the record.
    if (!netns_path_.empty() && !egress::Settings::read(config).shared_netns) {
        // With the record, the clean-up would remove a firewall that is not ours.
        Undo forget([&] { GuardedNetns::remove(root, guard.inode); });
        require_nobody_else(root, container.id(), netns);
        forget.commit();
    }
    launch_.control_socket = control_socket_path(root, guard.inode);
    guard.certificate = proxy_->start(container, launch_, netns);
    guard.ready = true;
    guard.save(root);
    return guard;
}

void GuardedSetup::join(const Container& container, FdRef netns, GuardedNetns& guard) const {
    require_same_policies(launch_.policies, guard);
    if (shared_variables_ != guard.variables) {
        throw Error("container {} set up this network namespace meanwhile; try again", guard.owner);
    }
    if (!guard.ready || !egress::has_firewall(netns)) {
        throw Error("the firewall that container {} set up is not in place", guard.owner);
    }
    if (container.record().in_vm && !guard.serves_vm) {
        throw Error(
            "container {} set up this network namespace while VMs were not enabled; restart it",
            guard.owner);
    }
    if (!sys::find_process(guard.proxy)) {
        log::warn("egress: the proxy of this network namespace has died, so nothing gets out");
    }
    guard.members.push_back({container.id(), container.record().init});
    guard.save(container.root());
    egress::link_log(launch_.log, guard.log);
}

}  // namespace

std::unique_ptr<Setup> plan_egress(Prepared& prepared) {
    std::string netns_path;
    for (const bundle::Namespace& each : prepared.spec.linux.namespaces) {
        if (each.type == CLONE_NEWNET) netns_path = each.path;
    }
    const auto guard = find_guard(sys::parent_of(prepared.folder), netns_path);
    const Policies& policies = prepared.policies;
    if (guard || policies.annotation(egress::key) || policies.config.floor(egress::key)) {
        prepared.record.extensions.emplace_back(egress::key);
        return std::make_unique<GuardedSetup>(prepared, std::move(netns_path), guard);
    }
    if (netns_path.empty()) return nullptr;
    return std::make_unique<UnguardedSetup>(std::move(netns_path));
}

bool has_firewall(const Container& container) {
    return egress::has_firewall(
        sys::open_at(FdRef::cwd(), netns_path_of(container.record().init.pid), O_RDONLY));
}

void require_firewall(const Container& container) {
    if (container.record().uses(egress::key) && !has_firewall(container)) {
        throw Error("egress: the firewall has been removed from the container's network namespace");
    }
}

void restrict_exec(const Container& container, jail::Plan& plan) {
    if (!container.record().uses(egress::key)) return;
    require_firewall(container);
    if (!container.record().in_vm) egress::restrict_process(plan);
    const auto membership = Membership::load(container.folder());
    if (!membership) return;
    if (!membership->replaced) return egress::set_variables(plan, membership->variables);
    egress::set_later_variables(plan, membership->variables, *membership->replaced);
}

}  // namespace stockade::oci
