#include "runtime/egress/proxy/names.hpp"

#include <algorithm>

#include "runtime/egress/limits.hpp"
#include "runtime/egress/wire/dns_message.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::egress {
namespace {

// Numbers whose IPv4 address ends in .0 or .255 are not used, since some clients refuse those.
constexpr std::uint32_t per_block = 254;

std::uint32_t number_at(size_t index) {
    return static_cast<std::uint32_t>(index / per_block * 256 + index % per_block + 1);
}

}  // namespace

Task<std::string> Names::answer(std::string message) {
    const auto query = DnsQuery::parse(message);
    if (!query) co_return std::string();
    if (query->question.empty()) co_return query->reply(DnsStatus::malformed);
    const auto name = canonical_name(query->name);
    const auto refuse = [&](const Decision& decision) {
        log_.write({.kind = "dns", .name = name.value_or(query->name), .decision = decision});
    };
    if (!name) {
        refuse({.verdict = Verdict::deny, .reason = "not a host name"});
        co_return query->reply(DnsStatus::no_such_name);
    }

    const Policies& policies = launch_.policies;
    const std::vector<std::string_view> asked_for = short_names(*name);
    if (const Decision decision = policies.judge_lookup(*name); !decision.passes()) {
        // A resolver tries the search domains before an allowed name. That is not worth a log line.
        const auto allowed = [&](auto stem) { return policies.judge_lookup(stem).passes(); };
        if (std::ranges::none_of(asked_for, allowed)) refuse(decision);
        co_return query->reply(DnsStatus::no_such_name);
    }
    if (!asked_for.empty()) {
        // A search must go on past a name that a wildcard allows but that does not exist.
        if (pending_ == limits::pending_lookups) co_return query->reply(DnsStatus::failure);
        ++pending_;
        const Undo uncount([&] { --pending_; });
        const Resolution real = co_await resolver_.resolve(*name);
        if (real.no_such_name) co_return query->reply(DnsStatus::no_such_name);
        if (real.addresses.empty()) co_return query->reply(DnsStatus::failure);
    }

    if (query->family == AF_UNSPEC || (query->family == AF_INET6 && !has_ipv6_)) {
        co_return query->reply(DnsStatus::ok);
    }
    const auto number = number_of(*name);
    if (number) co_return query->reply(DnsStatus::ok, stand_in(*number, query->family));
    refuse({.verdict = Verdict::deny, .reason = "too many different names"});
    co_return query->reply(DnsStatus::failure);
}

const std::string* Names::name_at(const Address& address) const {
    const auto number = stand_in_number(address);
    if (!number) return nullptr;
    const size_t index = size_t{*number} / 256 * per_block + *number % 256 - 1;
    return index < names_.size() && number_at(index) == *number ? &names_[index] : nullptr;
}

std::vector<std::string_view> Names::short_names(std::string_view name) const {
    std::vector<std::string_view> found;
    for (const std::string& domain : launch_.resolvers.search) {
        if (const auto stem = prefix_before(name, domain)) found.push_back(*stem);
    }
    return found;
}

std::optional<std::uint32_t> Names::number_of(const std::string& name) {
    if (const auto known = numbers_.find(name); known != numbers_.end()) return known->second;
    if (names_.size() == limits::names) return std::nullopt;
    const std::uint32_t number = number_at(names_.size());
    numbers_.emplace(names_.emplace_back(name), number);
    return number;
}

}  // namespace stockade::egress
