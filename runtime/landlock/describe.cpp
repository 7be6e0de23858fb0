#include "runtime/landlock/describe.hpp"

#include <fmt/core.h>

#include "runtime/landlock/policy.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;

std::string describe_path(const PathRule& rule) {
    if (!rule.word.starts_with('/')) return rule.word;
    return fmt::format("{}:{}", text::join(names_of({.files = rule.access}), "+"), rule.word);
}

}  // namespace

std::vector<std::string> describe(const Ruleset& ruleset) {
    std::vector<std::string> words;
    for (const PathRule& rule : ruleset.paths) {
        if (!rule.is_implied()) words.push_back(describe_path(rule));
    }
    for (const auto& [name, access] : port_words) {
        const size_t before = words.size();
        for (const PortRule& rule : ruleset.ports) {
            if ((rule.access & access) != 0) words.push_back(fmt::format("{}:{}", name, rule.port));
        }
        if (words.size() == before && (ruleset.handled.ports & access) != 0) {
            words.push_back(fmt::format("{}:none", name));
        }
    }
    if ((ruleset.handled.scopes & ll::scope_signal) != 0) words.emplace_back("scope:signal");
    if ((ruleset.handled.scopes & ll::scope_abstract_socket) != 0)
        words.emplace_back("scope:abstract");
    return words;
}

}  // namespace stockade::landlock
