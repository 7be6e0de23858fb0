#include "runtime/policy/operator_config.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_choice.hpp"
#include "runtime/sys/json_copy.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::policy {
namespace {

// A string, as in an annotation, or the JSON form as an object.
std::optional<Written> decode_policy(const json::Node& node, const std::string& path) {
    if (!node) return std::nullopt;
    std::string origin = fmt::format("{}: {}", path, node.path());
    if (node.kind() != json::Kind::object) return read_policy(std::move(origin), node.view());
    json::Writer out;
    json::copy(node, out);
    return read_policy(std::move(origin), out.text());
}

void decode_profiles(const json::Node& profiles, std::span<const std::string_view> keys,
                     OperatorConfig& config) {
    std::vector<std::string_view> known(keys.begin(), keys.end());
    known.emplace_back("flags");
    for (const json::Node& profile : profiles.members()) {
        const std::string name = name_of_member(profile);
        profile.allow_only(known);
        profile["flags"].strings();  // For `stockade jail`, which reads them itself.
        for (const std::string_view key : keys) {
            if (auto written = decode_policy(profile[key], config.path)) {
                config.profiles.push_back({name, std::string(key), std::move(*written)});
            }
        }
    }
}

void decode_floors(const json::Node& floor, const Vocabulary& vocabulary, OperatorConfig& config) {
    floor.allow_only(vocabulary.floors);
    for (const std::string_view key : vocabulary.floors) {
        auto written = decode_policy(floor[key], config.path);
        if (!written) continue;
        if (std::ranges::count(vocabulary.profiles, key) > 0) {
            written = expand_profiles(std::move(*written), key, config);
        }
        config.floors.push_back({std::string(key), std::move(*written)});
    }
}

OperatorConfig::Engine decode_engine(const json::Node& node) {
    using enum OperatorConfig::Engine;
    constexpr std::string_view engines[] = {"containerd", "cri-o"};
    if (!node) return none;
    return json::read_choice(node, engines) == 0 ? containerd : cri_o;
}

const Written& find_profile(const Written& written, std::string_view word, std::string_view name,
                            std::string_view key, const OperatorConfig& config) {
    std::vector<std::string_view> names;
    for (const OperatorConfig::Profile& profile : config.profiles) {
        if (profile.key != key) continue;
        if (profile.name == name) return profile.policy;
        names.push_back(profile.name);
    }
    if (!is_name(name)) written.reject(word, name_rule);
    written.reject(word, fmt::format("{} has no profiles.{}.{}{}", config.path, name, key,
                                     text::suggestion(name, names)));
}

}  // namespace

std::optional<Written> OperatorConfig::floor(std::string_view key) const {
    const auto found = std::ranges::find(floors, key, &Floor::key);
    return found == floors.end() ? std::nullopt : std::optional(found->policy);
}

json::Node OperatorConfig::section(std::string_view name) const {
    if (document) return document->root()[name];
    static const json::Document empty("{}", "the operator config");
    return empty.root()[name];
}

std::string absolute_path(const json::Node& node) {
    if (node && !node.view().starts_with('/')) node.reject("must be an absolute path");
    return node.string();
}

std::string name_of_member(const json::Node& member) {
    std::string name = member.key();
    if (!is_name(name)) member.reject(name_rule);
    if (!member) member.reject("expected an object, found null");
    return name;
}

OperatorConfig decode_operator_config(const OperatorFile& file, const Vocabulary& vocabulary) {
    OperatorConfig config{.path = file.path};
    if (file.content.empty()) return config;
    config.document = std::make_shared<json::Document>(file.content, file.path);
    const json::Node root = config.document->root();
    if (root["version"]) json::read_version(root, 1);
    std::vector<std::string_view> keys{"version", "floor",       "profiles",      "engine",
                                       "logDir",  "logMaxBytes", "logTotalBytes", "logMaxAgeDays"};
    keys.insert(keys.end(), vocabulary.sections.begin(), vocabulary.sections.end());
    root.allow_only(keys);
    decode_profiles(root["profiles"], vocabulary.profiles, config);
    decode_floors(root["floor"], vocabulary, config);
    config.engine = decode_engine(root["engine"]);
    config.log_dir = absolute_path(root["logDir"]);
    constexpr std::uint64_t smallest_log = 1024;
    if (const json::Node limit = root["logMaxBytes"]) {
        config.log_max_bytes = limit.integer<std::uint64_t>(smallest_log);
    }
    LogRetention& kept = config.log_retention;
    kept = {root["logTotalBytes"].optional<std::uint64_t>().value_or(kept.total_bytes),
            root["logMaxAgeDays"].optional<std::uint32_t>().value_or(kept.days)};
    return config;
}

Written expand_profiles(Written written, std::string_view key, const OperatorConfig& config) {
    std::vector<std::string> words;
    std::vector<std::string_view> used;
    for (const std::string& word : written.words) {
        const auto name = after(word, "profile=");
        if (!name) {
            words.push_back(word);
            continue;
        }
        if (std::ranges::find(used, *name) != used.end()) continue;
        used.push_back(*name);
        const Written& profile = find_profile(written, word, *name, key, config);
        for (const std::string& inner : profile.words) {
            if (inner.starts_with("profile=")) profile.reject(inner, "profiles do not nest");
        }
        if (written.words.size() == 1) return profile;
        if (profile.is_json()) written.reject(word, "a profile in JSON form must stand alone");
        words.insert(words.end(), profile.words.begin(), profile.words.end());
    }
    written.words = std::move(words);
    return written;
}

}  // namespace stockade::policy
