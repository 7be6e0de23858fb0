#include "oci/extensions/egress/netns_guard.hpp"

#include <sched.h>

#include <algorithm>

#include "bundle/spec/spec.hpp"
#include "oci/extensions/egress/records.hpp"
#include "runtime/egress/companion.hpp"
#include "runtime/egress/grants.hpp"
#include "runtime/egress/limits.hpp"
#include "runtime/egress/log_files.hpp"
#include "runtime/egress/netns.hpp"
#include "runtime/egress/restrictions.hpp"
#include "runtime/egress/trust.hpp"
#include "runtime/snapshot/tree.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/procfs.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

constexpr const char* certificates_file = "ca-bundle.crt";

std::string root_of(const Container& container) {
    return sys::parent_of(container.folder().path());
}

std::string text_of(const std::optional<egress::Policy>& policy) {
    return policy ? policy->text() : "";
}

std::string netns_of(pid_t pid) {
    return fmt::format("/proc/{}/ns/net", sys::live_thread(sys::open_procfs(), pid));
}

bool has_firewall(const Container& container) {
    return egress::has_firewall(
        sys::open_at(FdRef::cwd(), netns_of(container.record().init.pid), O_RDONLY));
}

// 0 if the path leads nowhere.
ino_t inode_at(const std::string& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) == 0) return status.st_ino;
    // procfs answers with the last two for a process that is ending, or whose PID was reused.
    if (errno == ENOENT || errno == ENOTDIR || errno == ESRCH || errno == EACCES) return 0;
    throw SysError(errno, "examine '{}'", path);
}

std::optional<GuardedNetns> find_guard(const std::string& root, const std::string& netns_path) {
    if (netns_path.empty()) return std::nullopt;
    auto guard = GuardedNetns::load(root, inode_at(netns_path));
    return guard && guard->is_alive() ? guard : std::nullopt;
}

void require_same_policies(const egress::Policies& ours, const GuardedNetns& guard) {
    if (ours.own && ours.own->text() != guard.policy) {
        throw Error("container {} gave this network namespace another egress policy: '{}'",
                    guard.owner, guard.policy.empty() ? guard.floor : guard.policy);
    }
    if (ours.floor && ours.floor->text() != guard.floor) {
        throw Error("floor.egress has changed since container {} set up this network namespace",
                    guard.owner);
    }
}

// As the engine wrote it; empty if it mounts none.
std::string engine_resolv_conf(const jail::Plan& plan) {
    std::string content;
    if (!plan.root) return content;
    for (const jail::Mount& mount : plan.root->mounts) {
        if (mount.kind != jail::Mount::Kind::bind || mount.destination != "/etc/resolv.conf") {
            continue;
        }
        const auto file =
            sys::open_regular_in_root(sys::open_directory(FdRef::cwd(), "/"), mount.source);
        content = file ? sys::read_all(file, mount.source) : "";
    }
    return content;
}

Fd open_as_seen(const jail::Root& root, const std::string& path) {
    if (!root.overlay) {
        return sys::open_regular_in_root(sys::open_directory(FdRef::cwd(), root.path), path);
    }
    std::vector<std::string> layers = root.overlay->lowers;
    layers.insert(layers.begin(), root.overlay->upper);
    return snapshot::open_merged(layers, path);
}

void require_nobody_else(const Container& container, ino_t netns, const std::string& why) {
    const std::string root = root_of(container);
    for (const std::string& id : Folder::list(root)) {
        const auto folder = id == container.id() ? std::nullopt : Folder::find(root, id);
        std::optional<Record> other;
        if (folder) log::attempt([&] { other = Container::read_record(*folder); });
        if (other && inode_at(netns_of(other->init.pid)) == netns &&
            sys::find_process(other->init)) {
            throw Error("container {} already runs in this network namespace; {}", id, why);
        }
    }
}

bool limits_memory(const cgroup::Resources& resources) {
    return resources.memory.limit > 0 ||
           std::ranges::any_of(resources.unified, [](const auto& setting) {
               return setting.first == "memory.max" && setting.second != "max";
           });
}

// Beside the container's, so that it is counted with the pod but outlives any one container.
cgroup::Request proxy_cgroup(const cgroup::Request& container) {
    const std::string path = container.path.substr(0, container.path.find_last_not_of('/') + 1);
    cgroup::Request request{.driver = container.driver,
                            .id = container.id + "-egress",
                            .path = path.empty() ? "" : path + "-egress",
                            .rootless = container.rootless};
    // The proxy must be no way round a limit. Without one, the controller may not be ours to use.
    if (limits_memory(container.resources)) {
        request.resources.memory.limit = egress::limits::memory_bytes;
    }
    return request;
}

void end_proxy(const GuardedNetns& guard) {
    if (const sys::Process proxy = sys::find_process(guard.proxy)) egress::stop_proxy(proxy);
    cgroup::Cgroup(guard.cgroup).destroy();
}

GuardedNetns install(const EgressPlan& plan, const cgroup::Request& request,
                     const Container& container, FdRef netns) {
    const std::string root = root_of(container);
    GuardedNetns guard{.inode = sys::status_of(netns).st_ino,
                       .owner = container.id(),
                       .path = plan.netns_path,
                       .floor = text_of(plan.launch.policies.floor),
                       .policy = text_of(plan.launch.policies.own),
                       .log = plan.log,
                       .variables = plan.variables,
                       .cgroup = cgroup::locate(request),
                       .members = {{container.id(), container.record().init}}};
    guard.save(root);
    // After the record is saved: a container that joins meanwhile is seen here, or sees that.
    if (!plan.netns_path.empty() && !plan.may_share) {
        require_nobody_else(container, guard.inode,
                            "give the policy to the first container, or set egress.sharedNetns");
    }
    cgroup::Cgroup cgroups(guard.cgroup);
    cgroups.create(request);
    egress::NewProxy proxy(plan.launch, netns, egress::open_log(plan.log), cgroups.entry());
    Undo stop([&] { egress::stop_proxy(proxy.process()); });
    guard.proxy = sys::identify(proxy.process().pid());
    guard.save(root);
    if (cgroups.needs_adoption()) cgroups.adopt(request, proxy.process().pid());
    guard.certificate = proxy.start();
    guard.ready = true;
    guard.save(root);
    stop.commit();
    return guard;
}

void join(const EgressPlan& plan, const Container& container, FdRef netns, GuardedNetns& guard) {
    require_same_policies(plan.launch.policies, guard);
    if (plan.variables != guard.variables) {
        throw Error("container {} set up this network namespace meanwhile; try again", guard.owner);
    }
    if (!guard.ready || !egress::has_firewall(netns)) {
        throw Error("the firewall that container {} set up is not in place", guard.owner);
    }
    if (!sys::find_process(guard.proxy)) {
        log::warn("egress: the proxy of this network namespace has died, so nothing gets out");
    }
    guard.members.push_back({container.id(), container.record().init});
    guard.save(root_of(container));
    egress::link_log(plan.log, guard.log);
}

void attach(const EgressPlan& plan, const cgroup::Request& container_cgroup,
            const Container& container, const sys::Process& init) {
    const std::string root = root_of(container);
    const Fd netns = egress::open_guardable_netns(init.pid());
    const ino_t inode = sys::status_of(netns).st_ino;
    const Fd lock = GuardedNetns::lock(root);
    auto guard = GuardedNetns::load(root, inode);
    const bool joins = guard && guard->is_alive();
    Membership{inode, plan.netns_path, joins ? guard->log : plan.log, plan.variables}.save(
        container.folder());
    if (joins) {
        join(plan, container, netns, *guard);
    } else if (plan.launch.policies.floor || plan.launch.policies.own) {
        if (guard) end_proxy(*guard);
        guard = install(plan, proxy_cgroup(container_cgroup), container, netns);
    } else {
        throw Error("the policy of this network namespace was removed meanwhile; try again");
    }
    if (!plan.variables.empty()) {
        egress::append_certificate(sys::join_path(container.folder().path(), certificates_file),
                                   guard->certificate);
    }
}

// A pod chooses its own DNS server, which could lead the floor's names to any address.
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

void add_grants(EgressPlan& result, const Policies& policies, const jail::Plan& plan) {
    const policy::OperatorConfig& config = policies.config;
    egress::Launch& launch = result.launch;
    if (launch.policies.own) {
        launch.secrets = in_context(policies.annotation(egress::key)->origin, [&] {
            return egress::grant_secrets(*launch.policies.own, config, policies.pod.namespace_name);
        });
    }
    if (!launch.secrets.empty()) launch.trusted_certificates = egress::find_trusted_certificates();
    if (launch.policies.floor) require_trusted_resolvers(config, *launch.policies.floor);
    launch.resolvers = egress::choose_resolvers(config, engine_resolv_conf(plan),
                                                launch.policies.dials_from_host());
    launch.log_max_bytes = config.log_max_bytes;
    result.log = egress::log_path(policy::log_directory(config), launch.owner);
    result.variables = egress::secret_variables(launch.secrets);
    result.may_share = egress::Settings::read(config).shared_netns;
}

}  // namespace

EgressPlan plan_egress(const std::string& root, const std::string& id, const bundle::Spec& spec,
                       const Policies& policies, jail::Plan& plan) {
    EgressPlan result;
    for (const bundle::Namespace& each : spec.linux.namespaces) {
        if (each.type == CLONE_NEWNET) result.netns_path = each.path;
    }
    const auto guard = find_guard(root, result.netns_path);
    result.is_guarded =
        guard || policies.annotation(egress::key) || policies.config.floor(egress::key);
    if (!result.is_guarded) return result;

    result.launch = {
        .owner = id,
        .policies = egress::read_policies(policies.config, policies.annotation(egress::key))};
    add_grants(result, policies, plan);
    if (guard) {
        require_same_policies(result.launch.policies, *guard);
        result.variables = guard->variables;
    }
    egress::require_namespaces(plan);
    egress::restrict_process(plan);
    egress::set_variables(plan, result.variables);
    if (!result.variables.empty() && plan.root) {
        egress::mount_certificates(plan, fmt::format("{}/{}/{}", root, id, certificates_file));
    }
    return result;
}

void write_egress_files(const EgressPlan& egress, const Container& container,
                        const jail::Root& root) {
    if (egress.variables.empty()) return;
    egress::write_certificates(
        sys::join_path(container.folder().path(), certificates_file),
        [&](const std::string& path) { return open_as_seen(root, path); },
        container.spec().linux.mount_label);
}

void attach_egress(const EgressPlan& egress, const cgroup::Request& container_cgroup,
                   const Container& container, const sys::Process& init) {
    if (egress.is_guarded) {
        in_context("egress", [&] { attach(egress, container_cgroup, container, init); });
    } else if (const auto guard = find_guard(root_of(container), egress.netns_path)) {
        throw Error("egress: container {} set up this network namespace meanwhile; try again",
                    guard->owner);
    }
}

void require_firewall(const Container& container) {
    if (!container.record().uses(egress::key)) return;
    if (!has_firewall(container)) {
        throw Error("egress: the firewall has been removed from the container's network namespace");
    }
}

void restrict_exec(const Container& container, jail::Plan& plan) {
    if (!container.record().uses(egress::key)) return;
    require_firewall(container);
    egress::restrict_process(plan);
    const auto membership = Membership::load(container.folder());
    if (membership) egress::set_variables(plan, membership->variables);
}

std::optional<EgressStatus> egress_status(const Container& container) {
    const auto membership = Membership::load(container.folder());
    if (!membership) return std::nullopt;
    const auto guard = GuardedNetns::load(root_of(container), membership->netns);
    if (!guard) throw Error("the record of its network namespace is gone");
    return EgressStatus{guard->policy, guard->floor, guard->log, has_firewall(container),
                        sys::find_process(guard->proxy).pid()};
}

void release_egress(const Container& container) {
    if (!container.record().uses(egress::key)) return;
    const auto membership = Membership::load(container.folder());
    if (!membership) return;
    const std::string root = root_of(container);
    const Fd lock = GuardedNetns::lock(root);
    auto guard = GuardedNetns::load(root, membership->netns);
    const auto is_ours = [&](const GuardedNetns::Member& each) {
        return each.id == container.id();
    };
    if (!guard || std::erase_if(guard->members, is_ours) == 0) return;
    std::erase_if(guard->members, [&](const GuardedNetns::Member& each) {
        return !Folder::find(root, each.id) && !sys::find_process(each.init);
    });
    if (!guard->members.empty()) return guard->save(root);

    end_proxy(*guard);
    // A namespace that was made for a container ends with the proxy, and the firewall with it.
    for (const std::string& path : {guard->path, membership->netns_path}) {
        if (inode_at(path) != guard->inode) continue;
        egress::remove_firewall(sys::open_at(FdRef::cwd(), path, O_RDONLY));
        break;
    }
    egress::prune_log(guard->log);
    guard->remove(root);
}

}  // namespace stockade::oci
