#include "runtime/policy/operator_config.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::policy {
namespace {

void copy_value(const json::Node& node, json::Writer& out) {
    switch (node.kind()) {
        case json::Kind::null:
            out.null();
            break;
        case json::Kind::boolean:
            out.value(node.boolean());
            break;
        case json::Kind::number:
            out.value(node.integer<std::int64_t>());
            break;
        case json::Kind::string:
            out.value(node.view());
            break;
        case json::Kind::array:
            out.array([&] {
                for (const json::Node& element : node.elements()) copy_value(element, out);
            });
            break;
        case json::Kind::object:
            out.object([&] {
                for (const json::Node& member : node.members()) {
                    copy_value(member, out.key(member.key()));
                }
            });
            break;
    }
}

// A string, as an annotation would hold it, or the JSON form in place.
std::optional<Written> decode_policy(const json::Node& node, const std::string& path) {
    if (!node) return std::nullopt;
    std::string origin = fmt::format("{}: {}", path, node.path());
    if (node.kind() != json::Kind::object) return read_policy(std::move(origin), node.view());
    json::Writer out;
    copy_value(node, out);
    return read_policy(std::move(origin), out.text());
}

std::string decode_choice(const json::Node& node, std::span<const std::string_view> choices) {
    std::string value = node.string();
    if (node && std::ranges::find(choices, value) == choices.end()) {
        node.reject(fmt::format("'{}' is not {}{}", text::printable(value),
                                text::join(choices, " or "), text::suggestion(value, choices)));
    }
    return value;
}

std::string decode_absolute_path(const json::Node& node) {
    if (node && !node.view().starts_with('/')) node.reject("must be an absolute path");
    return node.string();
}

std::string name_of_member(const json::Node& member) {
    std::string name = member.key();
    if (!is_name(name)) member.reject(name_rule);
    if (!member) member.reject("expected an object, found null");
    return name;
}

void decode_profiles(const json::Node& profiles, OperatorConfig& config) {
    for (const json::Node& profile : profiles.members()) {
        const std::string name = name_of_member(profile);
        profile.allow_only({"landlock", "egress", "snapshot"});
        for (const Feature feature : {Feature::landlock, Feature::egress, Feature::snapshot}) {
            if (auto written = decode_policy(profile[name_of(feature)], config.path)) {
                config.profiles.push_back({name, feature, std::move(*written)});
            }
        }
    }
}

void decode_floor(const json::Node& floor, OperatorConfig& config) {
    floor.allow_only({"jail", "landlock", "egress"});
    const auto policy_of = [&](Feature feature) {
        auto written = decode_policy(floor[name_of(feature)], config.path);
        if (written) written = expand_profiles(std::move(*written), feature, config);
        return written;
    };
    config.floor = {.jail = decode_choice(floor["jail"], jail_profiles),
                    .landlock = policy_of(Feature::landlock),
                    .egress = policy_of(Feature::egress)};
}

OperatorConfig::Engine decode_engine(const json::Node& node) {
    using enum OperatorConfig::Engine;
    constexpr std::string_view engines[] = {"containerd", "cri-o"};
    if (!node) return none;
    return decode_choice(node, engines) == "containerd" ? containerd : cri_o;
}

OperatorConfig::Egress decode_egress(const json::Node& node) {
    node.allow_only({"resolvers", "hostUpstream", "sharedNetns"});
    return {.resolvers = node["resolvers"].strings(),
            .host_upstream = node["hostUpstream"].boolean(),
            .shared_netns = node["sharedNetns"].boolean()};
}

OperatorConfig::Secret decode_secret(const json::Node& node) {
    node.allow_only({"file", "hosts", "header", "env", "namespaces"});
    OperatorConfig::Secret secret{.name = name_of_member(node),
                                  .file = decode_absolute_path(node.required("file")),
                                  .hosts = node.required("hosts").strings(),
                                  .header = node.required("header").string(),
                                  .env = node["env"].string(),
                                  .namespaces = node["namespaces"].strings()};
    if (secret.hosts.empty()) node["hosts"].reject("names no host");
    if (node["namespaces"] && secret.namespaces.empty()) {
        node["namespaces"].reject("names no namespace; leave it out to allow all");
    }
    return secret;
}

OperatorConfig::Snapshots decode_snapshots(const json::Node& node) {
    node.allow_only({"enabled", "byName", "store", "maxBytes"});
    return {.enabled = node["enabled"].boolean(),
            .by_name = node["byName"].boolean(),
            .store = decode_absolute_path(node["store"]),
            .max_bytes = node["maxBytes"].optional<std::uint64_t>()};
}

const Written& find_profile(const Written& written, std::string_view word, std::string_view name,
                            Feature feature, const OperatorConfig& config) {
    std::vector<std::string_view> names;
    for (const OperatorConfig::Profile& profile : config.profiles) {
        if (profile.feature != feature) continue;
        if (profile.name == name) return profile.policy;
        names.push_back(profile.name);
    }
    if (!is_name(name)) written.reject(word, name_rule);
    written.reject(word, fmt::format("{} has no profiles.{}.{}{}", config.path, name,
                                     name_of(feature), text::suggestion(name, names)));
}

}  // namespace

std::string_view name_of(Feature feature) {
    constexpr const char* names[] = {"landlock", "egress", "snapshot"};
    return names[static_cast<size_t>(feature)];
}

OperatorConfig decode_operator_config(const OperatorFile& file) {
    OperatorConfig config{.path = file.path};
    if (file.content.empty()) return config;
    const json::Document document(file.content, file.path);
    const json::Node root = document.root();
    if (root["version"]) json::read_version(root, 1);
    root.allow_only({"version", "floor", "profiles", "engine", "egress", "secrets", "snapshots",
                     "logDir", "logMaxBytes"});
    decode_profiles(root["profiles"], config);
    decode_floor(root["floor"], config);
    config.engine = decode_engine(root["engine"]);
    config.egress = decode_egress(root["egress"]);
    for (const json::Node& secret : root["secrets"].members()) {
        config.secrets.push_back(decode_secret(secret));
    }
    config.snapshots = decode_snapshots(root["snapshots"]);
    config.log_dir = decode_absolute_path(root["logDir"]);
    constexpr std::uint64_t smallest_log = 1024;
    if (const json::Node limit = root["logMaxBytes"]) {
        config.log_max_bytes = limit.integer<std::uint64_t>(smallest_log);
    }
    return config;
}

Written expand_profiles(Written written, Feature feature, const OperatorConfig& config) {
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
        const Written& profile = find_profile(written, word, *name, feature, config);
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
