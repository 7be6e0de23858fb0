#include "runtime/egress/policy.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

bool parse_mode(std::string_view value) {
    if (value != "enforce" && value != "audit") throw Error("the mode is 'enforce' or 'audit'");
    return value == "audit";
}

bool parse_upstream(std::string_view value) {
    if (value != "host") throw Error("the only upstream is 'host'");
    return true;
}

std::string parse_secret(std::string_view name) {
    if (!policy::is_name(name)) throw Error("{}", policy::name_rule);
    return std::string(name);
}

void add_setting(Policy& result, std::string_view key, std::string_view value) {
    static constexpr std::string_view keys[] = {"mode", "upstream", "secret", "profile"};
    if (key == "mode") {
        result.audit = parse_mode(value);
    } else if (key == "upstream") {
        result.host_upstream = parse_upstream(value);
    } else if (key == "secret") {
        result.secrets.push_back(parse_secret(value));
    } else if (key == "profile") {
        throw Error("profiles cannot be used here");
    } else {
        throw Error("unknown setting{}", text::suggestion(key, keys));
    }
}

Policy parse_words(const std::vector<std::string>& words) {
    Policy result;
    const auto has = [&](const char* word) { return std::ranges::count(words, word) > 0; };
    for (const std::string_view word : words) {
        const size_t equals = word.find_first_of("=:/");
        if (equals != word.npos && word[equals] == '=') {
            in_context(fmt::format("'{}'", word), [&] {
                add_setting(result, word.substr(0, equals), word.substr(equals + 1));
            });
        } else if (const auto denied = policy::after(word, "deny:")) {
            result.deny.push_back(Rule::parse(*denied, Rule::Use::deny));
        } else if (word != "none") {
            result.allow.push_back(Rule::parse(word, Rule::Use::allow));
        }
    }
    if (has("mode=audit") && has("mode=enforce")) throw Error("there are two different modes");
    if (has("none") && !result.allow.empty()) {
        throw Error("'none' contradicts '{}'", result.allow.front().text());
    }
    return result;
}

template <class Parse>
auto parse_string(json::Node node, const Parse& parse) {
    const std::string_view value = node.view();
    try {
        return parse(value);
    } catch (const Error& error) {
        node.reject(error.what());
        throw;
    }
}

std::vector<Rule> parse_rules(json::Node list, Rule::Use use) {
    return list.list([&](json::Node node) {
        return parse_string(node, [&](std::string_view word) { return Rule::parse(word, use); });
    });
}

Policy parse_json(const policy::Written& written) {
    const json::Document document(written.json, written.origin);
    const json::Node root = document.root();
    root.allow_only({"mode", "allow", "deny", "secrets", "upstream"});
    return {.audit = root["mode"] && parse_string(root["mode"], parse_mode),
            .host_upstream = root["upstream"] && parse_string(root["upstream"], parse_upstream),
            .allow = parse_rules(root["allow"], Rule::Use::allow),
            .deny = parse_rules(root["deny"], Rule::Use::deny),
            .secrets = root["secrets"].list(
                [](json::Node node) { return parse_string(node, parse_secret); })};
}

void sort_unique(std::vector<std::string>& words) {
    std::ranges::sort(words);
    words.erase(std::unique(words.begin(), words.end()), words.end());
}

}  // namespace

Policy Policy::parse(const policy::Written& written) {
    Policy result = written.is_json()
                        ? parse_json(written)
                        : in_context(written.origin, [&] { return parse_words(written.words); });
    sort_unique(result.secrets);
    return result;
}

Policy Policy::parse_floor(const policy::Written& written) {
    Policy floor = parse(written);
    if (floor.audit) written.reject("mode=audit", "a floor is always enforced");
    if (floor.host_upstream) written.reject("upstream=host", "a floor can only restrict");
    if (!floor.secrets.empty()) {
        written.reject("secret=" + floor.secrets.front(), "a floor can only restrict");
    }
    return floor;
}

Policy Policy::from_text(std::string_view words) {
    const auto pieces = text::words(words);
    return parse_words({pieces.begin(), pieces.end()});
}

std::string Policy::text() const {
    std::vector<std::string> words;
    words.reserve(allow.size() + deny.size());
    for (const Rule& rule : allow) words.push_back(rule.text());
    if (allow.empty() && !audit) words.emplace_back("none");
    for (const Rule& rule : deny) words.push_back("deny:" + rule.text());
    sort_unique(words);
    for (const std::string& secret : secrets) words.push_back("secret=" + secret);
    if (host_upstream) words.emplace_back("upstream=host");
    if (audit) words.emplace_back("mode=audit");
    return text::join(words, " ");
}

}  // namespace stockade::egress
