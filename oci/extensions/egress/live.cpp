#include "oci/extensions/egress/live.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "oci/extensions/egress/plan.hpp"
#include "oci/extensions/policies.hpp"
#include "runtime/egress/grants.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

using egress::ControlRequest;
using egress::Policy;
using egress::Rule;
using policy::OperatorConfig;

// A file that has been removed grants nothing.
OperatorConfig config_of(const GuardedNetns& guard) {
    const std::string& path = guard.operator_config;
    if (!sys::status_at(FdRef::cwd(), path)) return {.path = path};
    return decode_config(policy::read_operator_file(path, {}));
}

std::string word_for(const Rule& rule) {
    return (rule.use == Rule::Use::deny ? "deny:" : "") + rule.text();
}

void require_certified(const Rule& rule, const egress::CertifiedHosts& certified) {
    constexpr std::uint16_t http_port = 80;
    const bool is_plain_http =
        rule.ports && rule.ports->first == http_port && rule.ports->last == http_port;
    if (!rule.is_for_requests() || is_plain_http || certified.covers(rule)) return;
    throw Error(
        "'{}': the container does not trust the proxy with this host's TLS; create it with at "
        "least one rule by method",
        word_for(rule));
}

void require_certified(const Policy& policy, const egress::CertifiedHosts& certified) {
    for (const Rule& rule : policy.allow) require_certified(rule, certified);
    for (const Rule& rule : policy.deny) require_certified(rule, certified);
}

void require_host_upstream(const GuardedNetns& guard, const Policy& policy) {
    if (!policy.host_upstream) return;
    const OperatorConfig config = config_of(guard);
    if (!egress::Settings::read(config).host_upstream) {
        throw Error("the container has upstream=host, which needs egress.hostUpstream in {}",
                    config.path);
    }
}

// Such a rule is accepted, since the floor or the deny rule may be lifted later.
void warn_if_denied(const Rule& rule, const egress::Policies& policies) {
    if (rule.range || rule.wildcard) return;
    const std::uint16_t port = rule.ports ? rule.ports->first : 443;
    const egress::Decision decision = policies.judge_name(rule.name, port);
    if (decision.passes()) return;
    log::warn("{}:{} stays denied: {}{}", rule.name, port, decision.reason,
              decision.rule.empty() ? "" : " (" + decision.rule + ")");
}

// The secret as the config now grants it, without the hosts that the authority cannot serve.
egress::Secret grant_again(const std::string& name, const GuardedNetns& guard,
                           const OperatorConfig& config, const egress::CertifiedHosts& certified) {
    if (std::ranges::count(Policy::from_text(guard.policy).secrets, name) == 0) {
        throw Error("'secret={}': the container was created without it, so it has no placeholder",
                    name);
    }
    egress::Secret secret =
        egress::grant_secrets({.secrets = {name}}, config, guard.pod_namespace).front();
    std::erase_if(secret.hosts, [&](const Rule& host) {
        if (certified.covers(host)) return false;
        log::warn("secret '{}': only a new container can send it to {}", name, host.text());
        return true;
    });
    return secret;
}

std::string describe_grant(const egress::Secret& secret) {
    return egress::Launch{.secrets = {secret}}.encode();
}

void reload_secrets(const GuardedNetns& guard, const OperatorConfig& config,
                    const egress::Status& before, egress::Launch& settings,
                    std::vector<std::string>& changes) {
    settings.secrets.clear();
    for (const std::string& name : settings.policies.own->secrets) {
        const auto& old_ones = before.settings.secrets;
        const auto old = std::ranges::find(old_ones, name, &egress::Secret::name);
        try {
            settings.secrets.push_back(grant_again(name, guard, config, before.certified));
        } catch (const Error& error) {
            if (old != old_ones.end()) changes.push_back(fmt::format("dropped {}", error.what()));
            continue;
        }
        if (old == old_ones.end() ||
            describe_grant(*old) != describe_grant(settings.secrets.back())) {
            changes.push_back(fmt::format("took the new grant of secret={}", name));
        }
    }
}

// A floor that has left the config stays, since the container might otherwise have no policy.
void reload_floor(const OperatorConfig& config, const egress::Status& before,
                  egress::Launch& settings, std::vector<std::string>& changes) {
    const std::optional<Policy> floor = egress::read_policies(config, std::nullopt).floor;
    if (!floor || floor->text() == egress::text_of(settings.policies.floor)) return;
    require_trusted_resolvers(config, *floor);
    // The floor is enforced all the same: TLS to such a host then fails.
    log::attempt([&] { require_certified(*floor, before.certified); });
    settings.policies.floor = floor;
    changes.push_back("took the new floor: " + floor->text());
}

void reload_route(const OperatorConfig& config, egress::Launch& settings,
                  std::vector<std::string>& changes) {
    const std::string before = settings.encode();
    const bool from_host = settings.policies.dials_from_host();
    const egress::Settings chosen = egress::Settings::read(config);
    // Otherwise they came from the container's resolv.conf, which has not changed.
    if (!chosen.resolvers.empty()) {
        settings.resolvers.servers = egress::choose_resolvers(config, "", from_host).servers;
    }
    settings.company_proxy = egress::choose_company_proxy(config, from_host);
    settings.ca_files = chosen.ca_files;
    // The proxy could not start again if it could not read one of these.
    for (const std::string& path : chosen.ca_files) egress::read_ca_file(path);
    egress::read_proxy_login(settings);
    if (settings.encode() != before) {
        changes.emplace_back("restarted the proxy with the new resolvers, proxy or caFiles");
    }
}

}  // namespace

LiveEgress LiveEgress::of(const std::string& root, const std::string& id) {
    const auto folder = Folder::find(root, id);
    if (!folder) throw Error("container does not exist: '{}'", id);
    const auto membership = Membership::load(*folder);
    if (!membership) throw Error("container {} has no egress policy", id);
    auto guard = GuardedNetns::load(root, membership->netns);
    // The inode of a namespace that has ended may have passed to another container's.
    if (!guard || std::ranges::count(guard->members, id, &GuardedNetns::Member::id) == 0) {
        throw Error("the record of the container's network namespace is gone");
    }
    return {root, std::move(*guard)};
}

std::vector<LiveEgress> LiveEgress::all(const std::string& root) {
    std::vector<LiveEgress> found;
    for (const ino_t inode : GuardedNetns::list(root)) {
        log::attempt([&] {
            auto guard = GuardedNetns::load(root, inode);
            if (guard && guard->ready && guard->is_alive()) found.push_back({root, *guard});
        });
    }
    return found;
}

bool LiveEgress::has_running_monitor() const {
    return guard_.has_monitor && guard_.ready && sys::find_process(guard_.proxy);
}

Fd LiveEgress::connect() const {
    if (!guard_.has_monitor) {
        throw Error(
            "the proxy of container {} was started by an earlier release and cannot be changed; "
            "restart the container",
            guard_.owner);
    }
    if (!guard_.ready) throw Error("the proxy of container {} has not started", guard_.owner);
    if (!has_running_monitor()) {
        throw Error(
            "the proxy of container {} has died, and nothing gets out; restart the container",
            guard_.owner);
    }
    return sys::connect_unix(control_socket_path(root_, guard_.inode), SOCK_SEQPACKET);
}

egress::Status LiveEgress::status(int patience_s) const {
    return egress::ask(connect(), {}, patience_s);
}

Fd LiveEgress::watch() const {
    constexpr int patience_s = 15;
    Fd connection = connect();
    egress::ask(connection, {.kind = ControlRequest::Kind::watch}, patience_s);
    return connection;
}

// The record may have changed while we waited for the lock.
void LiveEgress::refresh_record() {
    auto guard = GuardedNetns::load(root_, guard_.inode);
    if (!guard || guard->cgroup.token != guard_.cgroup.token) {
        throw Error("container {} was deleted meanwhile", guard_.owner);
    }
    guard_ = std::move(*guard);
}

egress::Status LiveEgress::send(const egress::Launch& settings, const std::string& cause) const {
    // The monitor may have to wait for a proxy that hangs, and then replace it.
    constexpr int patience_s = 60;
    if (egress::text_of(settings.policies.own).size() > policy::max_policy_size) {
        throw Error("the policy would be larger than {} KiB", policy::max_policy_size >> 10);
    }
    return egress::ask(connect(), {ControlRequest::Kind::change, settings, cause}, patience_s);
}

std::string LiveEgress::set(const std::string& words) {
    const NetnsLock lock(root_, guard_.inode);
    refresh_record();
    const egress::Status before = status();
    const OperatorConfig config = config_of(guard_);
    Policy own = Policy::parse(
        policy::expand_profiles(policy::read_policy("the policy", words), egress::key, config));
    egress::Launch settings = before.settings;
    if (own.host_upstream && !settings.policies.dials_from_host()) {
        throw Error("'upstream=host': only a new container can have it");
    }
    own.host_upstream = settings.policies.dials_from_host();
    if (own.audit || !own.allow.empty()) require_host_upstream(guard_, own);
    require_certified(own, before.certified);
    settings.secrets.clear();
    for (const std::string& name : own.secrets) {
        settings.secrets.push_back(grant_again(name, guard_, config, before.certified));
    }
    settings.policies.own = own;
    for (const Rule& rule : own.allow) warn_if_denied(rule, {.floor = settings.policies.floor});
    return egress::text_of(send(settings, "stockade egress set").settings.policies.own);
}

std::string LiveEgress::add(Rule::Use use, const std::vector<std::string>& rules) {
    const NetnsLock lock(root_, guard_.inode);
    refresh_record();
    const egress::Status before = status();
    egress::Launch settings = before.settings;
    egress::Policies& policies = settings.policies;
    // A container without a policy of its own may do all that the floor allows.
    if (!policies.own) policies.own = Policy{.allow = policies.floor.value().allow};
    Policy& own = *policies.own;
    const bool allows = use == Rule::Use::allow;
    if (allows) require_host_upstream(guard_, own);
    if (!allows && own.audit) log::warn("under mode=audit, what is denied is only logged");
    std::vector<std::string> words;
    for (const std::string& written : rules) {
        const std::string word =
            allows || written.starts_with("deny:") ? written : "deny:" + written;
        const Policy added = Policy::parse({.origin = "the rule", .words = {word}});
        const std::vector<Rule>& parsed = allows ? added.allow : added.deny;
        if (parsed.empty()) {
            throw Error("'{}' is not a rule that allows; use 'stockade egress set'", written);
        }
        const Rule& rule = parsed.front();
        require_certified(rule, before.certified);
        // `allow` undoes a `deny` of the same words, which would otherwise beat it.
        std::erase_if(own.deny, [&](const Rule& each) { return each.text() == rule.text(); });
        (allows ? own.allow : own.deny).push_back(rule);
        if (allows) warn_if_denied(rule, policies);
        words.push_back(rule.text());
    }
    const std::string cause =
        fmt::format("stockade egress {} {}", allows ? "allow" : "deny", text::join(words, " "));
    return egress::text_of(send(settings, cause).settings.policies.own);
}

std::vector<std::string> LiveEgress::reload() {
    const NetnsLock lock(root_, guard_.inode);
    refresh_record();
    const egress::Status before = status();
    const OperatorConfig config = config_of(guard_);
    egress::Launch settings = before.settings;
    std::vector<std::string> changes;
    if (auto& own = settings.policies.own) {
        if (own->host_upstream && !egress::Settings::read(config).host_upstream &&
            (own->audit || !own->allow.empty())) {
            own->allow.clear();
            own->audit = false;
            changes.emplace_back("dropped every rule that allows: egress.hostUpstream is off");
        }
        reload_secrets(guard_, config, before, settings, changes);
    }
    // A mistake in one part of the config must not keep a withdrawn grant in force.
    std::vector<std::string> failures;
    const auto attempt = [&](const auto& change) {
        try {
            egress::Launch changed = settings;
            change(changed);
            settings = std::move(changed);
        } catch (const Error& error) {
            failures.emplace_back(error.what());
        }
    };
    attempt([&](egress::Launch& changed) { reload_floor(config, before, changed, changes); });
    attempt([&](egress::Launch& changed) { reload_route(config, changed, changes); });
    send(settings, "stockade egress reload");
    // Containers that join later are compared with this.
    if (const std::string floor = egress::text_of(settings.policies.floor); floor != guard_.floor) {
        guard_.floor = floor;
        guard_.save(root_);
    }
    if (!failures.empty()) {
        throw Error("{}{}{}", text::join(failures, "; "),
                    changes.empty() ? "" : "; applied all the same: ", text::join(changes, "; "));
    }
    return changes;
}

}  // namespace stockade::oci
