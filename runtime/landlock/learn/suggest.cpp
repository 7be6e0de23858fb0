#include "runtime/landlock/learn/suggest.hpp"

#include <algorithm>
#include <set>

#include "runtime/landlock/learn/fold.hpp"
#include "runtime/landlock/learn/replay.hpp"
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

// A job that listens on any free port and then uses that number, as tests do, gets another number
// on each run. No port rule can allow that, so that kind of use stays unrestricted.
void drop_unpredictable(std::vector<PortGrant>& grants, std::vector<std::string>& warnings) {
    constexpr std::uint16_t first_ephemeral = 32768;
    constexpr ll::Access tcp = ll::bind_tcp | ll::connect_tcp;
    ll::Access unpredictable = 0;
    for (const PortGrant& grant : grants) {
        if (!grant.ports.contains(0)) continue;
        unpredictable |= (grant.access & tcp) != 0 ? tcp : ~tcp;
    }
    std::erase_if(grants, [&](const PortGrant& grant) {
        const auto port = grant.ports.lower_bound(first_ephemeral);
        if ((grant.access & unpredictable) == 0 || port == grant.ports.end()) return false;
        warnings.push_back(
            fmt::format("'{}:' is left unrestricted: the kernel probably chose port {}, and will "
                        "choose another",
                        grant.word, *port));
        return true;
    });
}

// TCP is denied if the job used none. UDP rules need a very new kernel and would make the policy
// less portable, so they are written only for a job that used UDP.
std::vector<PortGrant> grant_ports(const Journal& journal, std::vector<std::string>& warnings) {
    const auto grant = [&](Kind kind, std::string_view word, ll::Access access) {
        PortGrant found{word, access};
        for (const Use& use : journal.uses) {
            const bool binds = kind == Kind::bind || kind == Kind::udp_bind;
            if (use.kind == kind && (use.port != 0 || binds)) found.ports.insert(use.port);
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
    drop_unpredictable(grants, warnings);
    return grants;
}

std::string as_words(const Grants& paths, const std::vector<PortGrant>& ports, int abi) {
    std::vector<std::string> words;
    for (const std::string_view name : {"rx", "ro", "list", "rw", "rwx"}) {
        for (const auto& [path, access] : paths) {
            if (word_allowing(access) == name) words.push_back(fmt::format("{}:{}", name, path));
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
        while (text::printable(use.to) != use.to) use.to = sys::parent_of(use.to);
        if (text::printable(use.path) == use.path) continue;
        if (use.kind == Kind::create || use.kind == Kind::contents) continue;
        while (text::printable(use.path) != use.path) use.path = sys::parent_of(use.path);
        if (!widened.insert(use.path).second) continue;
        warnings.push_back(fmt::format(
            "the rule on '{}' stands for a name in it that cannot be printed", use.path));
    }
}

// Names each reason why the job may fail under any policy that can be drafted.
void warn_of_limits(const Journal& journal, std::vector<std::string>& warnings) {
    const auto warn_of = [&](Kind kind, const char* text) {
        if (std::ranges::count(journal.uses, kind, &Use::kind) > 0) warnings.emplace_back(text);
    };
    warn_of(Kind::overflow,
            "the journal was cut short, so the policy may allow too little; raise logMaxBytes");
    warn_of(Kind::gap, "the watcher failed during the run, so the policy may allow too little");
    warn_of(Kind::mount, "the job tried to mount or unmount, which no policy on files allows");
    if (journal.kernel_abi == 1) {
        warn_of(Kind::move, "the job moved a file to another directory, which needs Linux 5.19");
        warn_of(Kind::move_directory, "the job moved a directory, which needs Linux 5.19");
    }
}

}  // namespace

Suggestion suggest(const Journal& journal) {
    Suggestion suggestion;
    std::vector<Use> uses = journal.uses;
    warn_of_limits(journal, suggestion.warnings);
    widen_unprintable(uses, suggestion.warnings);
    Grants paths = fold(uses);
    if (paths.empty()) throw Error("the container has not used any file yet; was it started?");
    for (const std::string& directory : make_replayable(paths, uses)) {
        suggestion.warnings.push_back(fmt::format(
            "the rule on '{}' stands for more paths than a policy can name", directory));
    }
    if ((granted_at(paths, "/") & ll::write_file) != 0) {
        suggestion.warnings.emplace_back(
            "the job changed '/' itself, so the policy opens every file; give it a folder to work "
            "in");
    }

    constexpr int usual = Policy::default_abi;
    const int abi = journal.kernel_abi > 0 ? std::min(journal.kernel_abi, usual) : usual;
    const bool needs_json = std::ranges::any_of(paths, [](const auto& rule) {
        return rule.first.find_first_of(" ,") != std::string::npos ||
               word_allowing(rule.second).empty();
    });
    const std::vector<PortGrant> ports = grant_ports(journal, suggestion.warnings);
    suggestion.policy = (needs_json ? as_json : as_words)(paths, ports, abi);
    return suggestion;
}

}  // namespace stockade::landlock
