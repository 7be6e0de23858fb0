#include "runtime/egress/suggest.hpp"

#include <algorithm>
#include <map>

#include "runtime/sys/error.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

// More different segments than this in one place are taken for names or numbers of things.
constexpr size_t most_listed = 5;

// A rule's text, split at its slashes. The first segment is "METHOD:HOST[:PORT]".
using Segments = std::vector<std::string>;

// All `rules` agree in their segments before `depth`.
void generalise(const std::vector<Segments*>& rules, size_t depth) {
    std::map<std::string, std::vector<Segments*>> groups;
    for (Segments* rule : rules) {
        if (depth < rule->size()) groups[(*rule)[depth]].push_back(rule);
    }
    if (depth == 0 || groups.size() <= most_listed) {
        for (const auto& [segment, group] : groups) generalise(group, depth + 1);
        return;
    }
    std::vector<Segments*> merged;
    for (const auto& [segment, group] : groups) {
        merged.insert(merged.end(), group.begin(), group.end());
    }
    // A final '*' matches all that follows, so the longer paths need no rules of their own.
    const bool is_final = std::ranges::count(merged, depth + 1, &Segments::size) > 0;
    for (Segments* rule : merged) {
        (*rule)[depth] = "*";
        if (is_final) rule->resize(depth + 1);
    }
    generalise(merged, depth + 1);
}

}  // namespace

void Draft::add(const Event& event) {
    if (event.is_notice() || !event.decision.passes() || event.port == 0) return;
    const auto name = canonical_name(event.name);
    for (const std::string& secret : event.secrets) words_.insert("secret=" + secret);
    if (name && !event.method.empty()) {
        constexpr int switching_protocols = 101;
        requests_.insert(
            {*name, event.port, event.method, event.path, event.status == switching_protocols});
        return;
    }
    // Without either, the name did not resolve.
    if (!event.address && event.via.empty()) return;
    if (!name) {
        if (event.address) words_.insert(Endpoint{*event.address, event.port}.text());
        return;
    }
    if (!event.by_request) {
        const Rule::Ports port{event.port, event.port};
        words_.insert(Rule{.name = *name, .ports = port, .opaque = event.kind == "tcp"}.text());
    }
    if (event.address && !event.address->is_public()) {
        words_.insert(Rule::for_private(*event.address).text());
    }
}

std::vector<std::string> Draft::words() const {
    struct Item {
        Request request;
        std::string exact;
        Segments general;
    };
    std::vector<Item> items;
    for (const SeenRequest& seen : requests_) {
        // Requests are also logged for a secret's sake, to a host that is allowed as a whole.
        if (words_.contains(fmt::format("{}:{}", seen.name, seen.port))) continue;
        try {
            // The log cuts a long path, perhaps inside an escape.
            const bool is_cut = seen.path.size() >= Event::longest_text;
            const std::string path =
                is_cut ? seen.path.substr(0, seen.path.rfind('/') + 1) : seen.path;
            Rule rule = Rule::for_request(seen.method, seen.name, seen.port, path);
            if (seen.upgrades) rule.method = seen.method;
            std::string word = rule.text();
            if (is_cut && !word.ends_with('*')) word += '*';
            const auto segments = text::split(word, '/');
            items.push_back(
                {{seen.name, seen.port, {seen.method}, RequestPath::parse(path), seen.upgrades},
                 word,
                 {segments.begin(), segments.end()}});
        } catch (const Error& error) {
            log::warn("no rule can allow {} {}{}: {}", seen.method, seen.name, seen.path,
                      error.what());
        }
    }
    std::vector<Segments*> rules;
    rules.reserve(items.size());
    for (Item& item : items) rules.push_back(&item.general);
    generalise(rules, 0);

    std::set<std::string> words = words_;
    for (const Item& item : items) {
        // '*' does not match a segment that some servers read as two, such as "a%2Fb".
        const std::string word = text::join(item.general, "/");
        words.insert(Rule::parse(word, Rule::Use::allow).covers(item.request) ? word : item.exact);
    }
    return {words.begin(), words.end()};
}

}  // namespace stockade::egress
