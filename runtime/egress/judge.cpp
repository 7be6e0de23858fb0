#include "runtime/egress/judge.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"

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

auto judging_requests(std::string_view name, std::uint16_t port) {
    return [=](const Rule& rule) { return rule.is_for_requests() && matching(name, port)(rule); };
}

auto matching(const Endpoint& target) {
    return [&](const Rule& rule) {
        if (!rule.range || !rule.covers_port(target.port)) return false;
        const auto inner = target.address.embedded_v4();
        return rule.range->contains(target.address) || (inner && rule.range->contains(*inner));
    };
}

// `by_name` says that a name led to the address, which "private:" demands.
auto opening(const Endpoint& target, bool by_name) {
    return [&target, by_name](const Rule& rule) {
        return (by_name || !rule.behind_names) && matching(target)(rule);
    };
}

template <class Matches>
bool has_rule(const std::optional<Policy>& policy, const Matches& matches) {
    return policy && (find_rule(policy->allow, matches) || find_rule(policy->deny, matches));
}

std::string with_advice(std::string_view reason, std::string_view word) {
    return word.empty() ? std::string(reason) : fmt::format("{}; add '{}'", reason, word);
}

// The rule that would allow the request, if there can be one.
std::string word_for(const Request& request) {
    try {
        Rule rule = Rule::for_request(request.methods.front(), request.name, request.port,
                                      request.path.forwarded);
        if (request.upgrades) rule.method = request.methods.front();
        if (!rule.covers(request)) rule.method = "any";
        return rule.covers(request) ? rule.text() : "";
    } catch (const Error&) {
        return {};
    }
}

// One policy's answer. `unmatched` gives the reason to deny what no rule matches; if that is
// empty, it passes.
template <class Denies, class Allows, class Reason>
Decision decide(const Policy& policy, const Denies& denies, const Allows& allows,
                const Reason& unmatched) {
    if (const Rule* rule = find_rule(policy.deny, denies)) {
        return {Verdict::deny, "deny:" + rule->text(), "a rule denies it"};
    }
    if (const Rule* rule = find_rule(policy.allow, allows)) return {.rule = rule->text()};
    const std::string reason = unmatched();
    return reason.empty() ? Decision() : denial(reason);
}

template <class Denies, class Allows, class Reason>
Decision decide(const Policies& policies, const Denies& denies, const Allows& allows,
                const Reason& unmatched) {
    Decision decision;
    if (policies.floor) {
        decision = decide(*policies.floor, denies, allows, unmatched);
        if (!decision.passes()) decision.reason = "the operator's floor: " + decision.reason;
    }
    if (!policies.own || !decision.passes()) return decision;
    decision = decide(*policies.own, denies, allows, unmatched);
    if (!decision.passes() && policies.own->audit) decision.verdict = Verdict::audit;
    return decision;
}

// With upstream=host, private addresses reach the host's services, so only the operator opens them.
Decision protect_host(const Policies& policies, const Endpoint& target, bool local, bool by_name) {
    if (!policies.dials_from_host() || (target.address.is_public() && !local)) return {};
    const auto opens = [&](const std::optional<Policy>& policy) {
        return policy && find_rule(policy->allow, opening(target, by_name)) != nullptr;
    };
    if (opens(policies.floor) || (policies.own_is_trusted && opens(policies.own))) return {};
    return denial(with_advice("with upstream=host, a private address needs the operator's rule",
                              by_name ? Rule::for_private(target.address).text() : target.text()));
}

}  // namespace

Decision denial(std::string_view reason) {
    return {.verdict = Verdict::deny, .reason = std::string(reason)};
}

void Decision::tighten(Decision other) {
    if (other.verdict > verdict) *this = std::move(other);
}

bool Policies::dials_from_host() const {
    return own && own->host_upstream;
}

bool Policies::lists(std::string_view name) const {
    const auto names_it = [&](const Rule& rule) { return !rule.wildcard && rule.name == name; };
    return has_rule(floor, names_it) || has_rule(own, names_it);
}

bool Policies::always_inspects(std::string_view name) const {
    const auto exempts = [&](const Rule& rule) { return rule.opaque && rule.covers_name(name); };
    const auto inspects = [&](const std::optional<Policy>& policy) {
        return policy && !policy->audit && !has_rule(policy, exempts);
    };
    return inspects(floor) || inspects(own);
}

bool Policies::judges_requests(std::string_view name, std::uint16_t port) const {
    return has_rule(floor, judging_requests(name, port)) ||
           has_rule(own, judging_requests(name, port));
}

Decision Policies::judge_lookup(std::string_view name) const {
    const auto allows = [&](const Rule& rule) { return rule.covers_name(name); };
    const auto denies = [&](const Rule& rule) {
        return allows(rule) && rule.covers_every_port() && !rule.is_for_requests();
    };
    return decide(*this, denies, allows, [&] {
        return with_advice("no rule allows this name", Rule{.name = std::string(name)}.text());
    });
}

Decision Policies::judge_name(std::string_view name, std::uint16_t port) const {
    const auto allows = matching(name, port);
    const auto denies = [&](const Rule& rule) { return allows(rule) && !rule.is_for_requests(); };
    return decide(*this, denies, allows, [&] {
        const Rule missing{.name = std::string(name), .ports = Rule::Ports{port, port}};
        return with_advice("no rule allows this name on this port", missing.text());
    });
}

Inspection Policies::inspection(std::string_view name, std::uint16_t port) const {
    const auto exempts = [&](const Rule& rule) {
        return rule.opaque && matching(name, port)(rule);
    };
    // "tcp:" must be no way round a rule that denies requests.
    const auto inspects = [&](const std::optional<Policy>& policy) {
        return policy &&
               (!has_rule(policy, exempts) || has_rule(policy, judging_requests(name, port)));
    };
    if (inspects(floor)) return Inspection::require;
    if (!inspects(own)) return Inspection::none;
    return own->audit ? Inspection::observe : Inspection::require;
}

Decision Policies::judge_request(const Request& request) const {
    const auto covers = [&](const Rule& rule) { return rule.covers(request); };
    return decide(*this, covers, covers,
                  [&] { return with_advice("no rule allows this request", word_for(request)); });
}

Decision Policies::judge_resolved(const Endpoint& target, bool local) const {
    if (synthetic_number(target.address)) return denial("the name resolves to a stand-in address");
    Decision decision = decide(*this, matching(target), opening(target, true), [&] {
        if (target.address.is_public() && !local) return std::string();
        return with_advice("the name resolves to a private address",
                           Rule::for_private(target.address).text());
    });
    decision.tighten(protect_host(*this, target, local, true));
    return decision;
}

Decision Policies::judge_address(const Endpoint& target, bool local) const {
    // Loopback is never redirected, so this is a connection to the proxy's own port.
    if (target.address.is_loopback()) return denial("the proxy is not a destination");
    if (synthetic_number(target.address)) return denial("no name has this stand-in address");
    Decision decision = decide(*this, matching(target), opening(target, false), [&] {
        return with_advice("no rule allows this address", target.text());
    });
    decision.tighten(protect_host(*this, target, local, false));
    return decision;
}

}  // namespace stockade::egress
