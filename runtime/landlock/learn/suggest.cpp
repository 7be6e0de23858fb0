#include "runtime/landlock/learn/suggest.hpp"

#include <algorithm>
#include <set>

#include "runtime/landlock/learn/fold.hpp"
#include "runtime/landlock/policy.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;
using Kind = Use::Kind;

struct PortGrant {
    std::string_view word;
    ll::Access access;
    std::set<std::uint16_t> ports;
};

// TCP is denied if the job used none. UDP rules need a very new kernel and would make the policy
// less portable, so they are written only for a job that used UDP.
std::vector<PortGrant> grant_ports(const Journal& journal) {
    const auto grant = [&](Kind kind, std::string_view word, ll::Access access) {
        PortGrant found{word, access};
        for (const Use& use : journal.uses) {
            if (use.kind == kind) found.ports.insert(use.port);
        }
        return found;
    };
    std::vector<PortGrant> grants{grant(Kind::connect, "connect", ll::connect_tcp),
                                  grant(Kind::bind, "bind", ll::bind_tcp)};
    const PortGrant udp = grant(Kind::udp, "udp", ll::connect_send_udp);
    PortGrant udp_bind = grant(Kind::udp_bind, "udp-bind", ll::bind_udp);
    // Sending from an unbound socket binds it to any free port.
    if (!udp.ports.empty() && !udp_bind.ports.empty()) udp_bind.ports.insert(0);
    if (!udp.ports.empty()) grants.push_back(udp);
    if (!udp_bind.ports.empty()) grants.push_back(udp_bind);
    const ll::Access available = ll::rights_of(journal.kernel_abi).ports;
    std::erase_if(grants, [&](const PortGrant& each) { return (each.access & available) == 0; });
    return grants;
}

std::string_view word_for(ll::Access access) {
    if ((access & ll::read_file) == 0) return "list";
    if ((access & ll::write_file) != 0) return (access & ll::execute) != 0 ? "rwx" : "rw";
    return (access & ll::execute) != 0 ? "rx" : "ro";
}

std::string as_words(const Grants& paths, const std::vector<PortGrant>& ports, int abi) {
    std::vector<std::string> words;
    for (const std::string_view name : {"rx", "ro", "list", "rw", "rwx"}) {
        for (const auto& [path, access] : paths) {
            if (word_for(access) == name) words.push_back(fmt::format("{}:{}", name, path));
        }
    }
    for (const PortGrant& grant : ports) {
        if (grant.ports.empty()) words.push_back(fmt::format("{}:none", grant.word));
        for (const auto port : grant.ports) words.push_back(fmt::format("{}:{}", grant.word, port));
    }
    if (abi != Policy::default_abi) words.push_back(fmt::format("abi={}", abi));
    return text::join(words, " ");
}

std::string as_json(const Grants& paths, const std::vector<PortGrant>& ports, int abi) {
    const ll::Access handled = ll::rights_of(abi).files;
    std::map<ll::Access, std::vector<std::string>> by_access;
    for (const auto& [path, access] : paths) by_access[access & handled].push_back(path);
    ll::Rights network;
    for (const PortGrant& grant : ports) network.ports |= grant.access;

    json::Writer out;
    const auto rule = [&](const ll::Rights& rights, std::string_view key, const auto& values) {
        out.object([&] { out.key("allowedAccess").list(names_of(rights)).key(key).list(values); });
    };
    out.object([&] {
        out.field("abi", abi).key("ruleset").array([&] {
            out.object([&] {
                out.key("handledAccessFs").array([&] { out.value("abi.all"); });
                if (network.any()) out.key("handledAccessNet").list(names_of(network));
            });
        });
        out.key("pathBeneath").array([&] {
            for (const auto& [access, parents] : by_access)
                rule({.files = access}, "parent", parents);
        });
        if (std::ranges::all_of(ports, [](const PortGrant& each) { return each.ports.empty(); })) {
            return;
        }
        out.key("netPort").array([&] {
            for (const PortGrant& grant : ports) {
                if (!grant.ports.empty()) rule({.ports = grant.access}, "port", grant.ports);
            }
        });
    });
    return out.text();
}

// Replaces each unprintable path by its nearest printable ancestor. A policy must be UTF-8, and is
// printed to a terminal.
void widen_unprintable(std::vector<Use>& uses, std::vector<std::string>& warnings) {
    std::set<std::string> widened;
    for (Use& use : uses) {
        if (text::printable(use.path) == use.path) continue;
        if (use.kind == Kind::create || use.kind == Kind::contents) continue;
        while (text::printable(use.path) != use.path) use.path = sys::parent_of(use.path);
        if (!widened.insert(use.path).second) continue;
        warnings.push_back(fmt::format(
            "the rule on '{}' stands for a name in it that cannot be printed", use.path));
    }
}

}  // namespace

Suggestion suggest(const Journal& journal) {
    Suggestion suggestion;
    std::vector<Use> uses = journal.uses;
    if (std::ranges::find(uses, Kind::overflow, &Use::kind) != uses.end()) {
        suggestion.warnings.emplace_back(
            "the journal was cut short, so the policy may allow too little; raise logMaxBytes");
    }
    widen_unprintable(uses, suggestion.warnings);
    const Grants paths = fold(uses);
    if (paths.empty()) throw Error("the container has not used any file yet; was it started?");
    if (const auto root = paths.find("/");
        root != paths.end() && word_for(root->second) != "list") {
        suggestion.warnings.emplace_back(
            "the job changed '/' itself, so the policy opens every file; give it a folder to work "
            "in");
    }

    constexpr int usual = Policy::default_abi;
    const int abi = journal.kernel_abi > 0 ? std::min(journal.kernel_abi, usual) : usual;
    const bool needs_json = std::ranges::any_of(paths, [](const auto& rule) {
        return rule.first.find_first_of(" ,") != std::string::npos;
    });
    suggestion.policy = (needs_json ? as_json : as_words)(paths, grant_ports(journal), abi);
    return suggestion;
}

}  // namespace stockade::landlock
