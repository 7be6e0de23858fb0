#include "runtime/egress/proxy/flow_judge.hpp"

#include <algorithm>

namespace stockade::egress {

Decision FlowJudge::destination() {
    const auto& [name, address, port] = destination_;
    if (!name.empty()) return services_.policies().judge_name(name, port);
    return services_.policies().judge_address({address, port},
                                              services_.local_addresses.contains(address));
}

Decision FlowJudge::resolved(const Endpoint& target) {
    if (destination_.name.empty()) return {};
    Decision decision = services_.policies().judge_resolved(
        target, services_.local_addresses.contains(target.address));
    if (!private_name_.empty() && target.address.is_public()) {
        decision.tighten(failed_inspection(describe_claim(private_name_)));
    }
    return decision;
}

Inspection FlowJudge::inspection() const {
    return services_.policies().inspection(destination_.name, destination_.port);
}

Decision FlowJudge::failed_inspection(std::string problem) const {
    const Inspection wanted = inspection();
    if (wanted == Inspection::none) return {};
    return {.verdict = wanted == Inspection::require ? Verdict::deny : Verdict::audit,
            .reason = std::move(problem)};
}

// A short name with a dot could also be a stranger's, served from the same public address. So it
// counts only for a private address.
bool FlowJudge::accepts(std::string_view claimed, const std::optional<Address>& dialled) {
    const std::string name = canonical_name(claimed).value_or(std::string(claimed));
    if (name == destination_.host()) return true;
    const auto short_names = services_.launch.resolvers.short_names(destination_.name);
    if (std::ranges::count(short_names, name) == 0) return false;
    if (name.find('.') == std::string::npos) return true;
    private_name_ = name;
    if (services_.goes_through_company_proxy(destination_)) return false;
    return !dialled || !dialled->is_public();
}

std::string describe_claim(std::string_view claimed) {
    return claimed.empty() ? "the client names no server"
                           : fmt::format("the client asks for '{}'", claimed);
}

}  // namespace stockade::egress
