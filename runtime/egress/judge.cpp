#include "runtime/egress/judge.hpp"

#include <algorithm>

namespace stockade::egress {
namespace {

template <class Matches>
const Rule* find_rule(const std::vector<Rule>& rules, const Matches& matches) {
    const auto found = std::ranges::find_if(rules, matches);
    return found == rules.end() ? nullptr : &*found;
}

auto matching(std::string_view name, std::uint16_t port) {
    return [=](const Rule& rule) { return rule.covers_name(name) && rule.covers_port(port); };
}

auto matching(const Endpoint& target) {
    return [&](const Rule& rule) {
        if (!rule.range || !rule.covers_port(target.port)) return false;
        const auto inner = target.address.embedded_v4();
        return rule.range->contains(target.address) || (inner && rule.range->contains(*inner));
    };
}

Decision denial(std::string_view reason) {
    return {.verdict = Verdict::deny, .reason = std::string(reason)};
}

// One policy's answer. `otherwise` is for when no rule matches.
template <class Denies, class Allows>
Decision decide(const Policy& policy, const Denies& denies, const Allows& allows,
                const Decision& otherwise) {
    if (const Rule* rule = find_rule(policy.deny, denies)) {
        return {Verdict::deny, "deny:" + rule->text(), "a rule denies it"};
    }
    if (const Rule* rule = find_rule(policy.allow, allows)) return {.rule = rule->text()};
    return otherwise;
}

template <class Denies, class Allows>
Decision decide(const Policies& policies, const Denies& denies, const Allows& allows,
                const Decision& otherwise) {
    Decision decision;
    if (policies.floor) {
        decision = decide(*policies.floor, denies, allows, otherwise);
        if (!decision.passes()) decision.reason = "the operator's floor: " + decision.reason;
    }
    if (!policies.own || !decision.passes()) return decision;
    decision = decide(*policies.own, denies, allows, otherwise);
    if (!decision.passes() && policies.own->audit) decision.verdict = Verdict::audit;
    return decision;
}

// With upstream=host, private addresses reach the host's services, so only the operator opens them.
Decision protect_host(const Policies& policies, const Endpoint& target, bool local) {
    if (!policies.dials_from_host() || (target.address.is_public() && !local)) return {};
    const auto names_it = [&](const std::optional<Policy>& policy) {
        return policy && find_rule(policy->allow, matching(target)) != nullptr;
    };
    if (names_it(policies.floor) || (policies.own_is_trusted && names_it(policies.own))) return {};
    return denial("with upstream=host, a private address needs the operator's rule");
}

}  // namespace

void Decision::tighten(Decision other) {
    if (other.verdict > verdict) *this = std::move(other);
}

bool Policies::dials_from_host() const {
    return own && own->host_upstream;
}

Decision Policies::judge_lookup(std::string_view name) const {
    const auto allows = [&](const Rule& rule) { return rule.covers_name(name); };
    const auto denies = [&](const Rule& rule) { return allows(rule) && rule.covers_every_port(); };
    return decide(*this, denies, allows, denial("no rule allows this name"));
}

Decision Policies::judge_name(std::string_view name, std::uint16_t port) const {
    const auto matches = matching(name, port);
    return decide(*this, matches, matches, denial("no rule allows this name on this port"));
}

Inspection Policies::inspection(std::string_view name, std::uint16_t port) const {
    const auto inspects = [&](const std::optional<Policy>& policy) {
        return policy && std::ranges::none_of(policy->allow, [&](const Rule& rule) {
                   return rule.opaque && matching(name, port)(rule);
               });
    };
    if (inspects(floor)) return Inspection::require;
    if (!inspects(own)) return Inspection::none;
    return own->audit ? Inspection::observe : Inspection::require;
}

Decision Policies::judge_resolved(const Endpoint& target, bool local) const {
    if (stand_in_number(target.address)) return denial("the name resolves to a stand-in address");
    const bool ordinary = target.address.is_public() && !local;
    Decision decision =
        decide(*this, matching(target), matching(target),
               ordinary ? Decision() : denial("the name resolves to a private address"));
    decision.tighten(protect_host(*this, target, local));
    return decision;
}

Decision Policies::judge_address(const Endpoint& target, bool local) const {
    // Loopback is never redirected, so this is a connection to the proxy's own port.
    if (target.address.is_loopback()) return denial("the proxy is not a destination");
    if (stand_in_number(target.address)) return denial("no name has this stand-in address");
    Decision decision =
        decide(*this, matching(target), matching(target), denial("no rule allows this address"));
    decision.tighten(protect_host(*this, target, local));
    return decision;
}

}  // namespace stockade::egress
