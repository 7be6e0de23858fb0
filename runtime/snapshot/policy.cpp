#include "runtime/snapshot/policy.hpp"

#include "runtime/registry/settings.hpp"

namespace stockade::snapshot {
namespace {

// Why `name` is not valid; empty if it is.
std::string fault_of(std::string_view name, bool is_new) {
    // No host's name starts with a dot, so "../x" is a bad name and not a reference.
    if (!is_new && !name.starts_with('.') && registry::is_reference(name)) {
        try {
            registry::Reference::parse(name);
            return "";
        } catch (const Error& error) {
            return error.what();
        }
    }
    if (!policy::is_name(name)) return std::string(policy::name_rule);
    return is_new && is_layer_id(name) ? "a name must not look like an id" : "";
}

Policy read_json(const policy::Written& written) {
    const json::Document document(written.json, written.origin);
    const json::Node root = document.root();
    root.allow_only({"from", "saveOnExit", "ephemeral", "volumes"});
    const auto name = [](json::Node node, bool is_new) {
        const std::string fault = node ? fault_of(node.view(), is_new) : "";
        if (!fault.empty()) node.reject(fault);
        return node.string();
    };
    Policy result{name(root["from"], false), name(root["saveOnExit"], true),
                  root["ephemeral"].boolean()};
    for (const json::Node& volume : root["volumes"].elements()) {
        const std::string path = volume.string();
        try {
            add_volume_path(result.volumes, path);
        } catch (const Error& error) {
            volume.reject(error.what());
        }
    }
    return result;
}

Policy read_words(const policy::Written& written) {
    Policy result;
    for (const std::string& word : written.words) {
        const auto take = [&](std::string& field, std::string_view name, bool is_new) {
            if (!field.empty()) written.reject(word, "given twice");
            const std::string fault = fault_of(name, is_new);
            if (!fault.empty()) written.reject(word, fault);
            field = name;
        };
        if (const auto from = policy::after(word, "from=")) {
            take(result.from, *from, false);
        } else if (const auto name = policy::after(word, "save-on-exit=")) {
            take(result.save_on_exit, *name, true);
        } else if (const auto path = policy::after(word, "volume=")) {
            try {
                add_volume_path(result.volumes, *path);
            } catch (const Error& error) {
                written.reject(word, error.what());
            }
        } else if (word == "ephemeral") {
            result.ephemeral = true;
        } else if (word != "on") {
            written.reject(
                word, "expected on, from=SNAPSHOT, save-on-exit=NAME, volume=PATH or ephemeral");
        }
    }
    return result;
}

[[noreturn]] void throw_not_granted(std::string_view what, const policy::OperatorConfig& config) {
    throw Error("the operator has not granted {}; {}", what, grant_advice(config));
}

StoreOptions store_of(const Settings& settings, const std::string& pod_namespace) {
    return {settings.store.empty() ? policy::data_directory() + "/snapshots" : settings.store,
            pod_namespace, settings.max_bytes};
}

}  // namespace

Settings Settings::read(const policy::OperatorConfig& config) {
    const json::Node node = config.section("snapshots");
    node.allow_only({"enabled", "byName", "store", "maxBytes"});
    return {.enabled = node["enabled"].boolean(),
            .forbidden = node["enabled"] && !node["enabled"].boolean(),
            .by_name = node["byName"].boolean(),
            .store = policy::absolute_path(node["store"]),
            .max_bytes = node["maxBytes"].optional<std::uint64_t>()};
}

Policy read_policy(const policy::Written& written) {
    return written.is_json() ? read_json(written) : read_words(written);
}

std::string grant_advice(const policy::OperatorConfig& config) {
    return R"(put {"snapshots": {"enabled": true, "byName": true}} in )" + config.path;
}

StoreOptions granted_store(const policy::OperatorConfig& config, const std::string& pod_namespace) {
    const Settings settings = Settings::read(config);
    if (!settings.enabled) throw_not_granted("snapshots", config);
    return store_of(settings, pod_namespace);
}

StoreOptions own_store(const policy::OperatorConfig& config, const std::string& pod_namespace) {
    const Settings settings = Settings::read(config);
    if (settings.forbidden) throw_not_granted("snapshots", config);
    return store_of(settings, pod_namespace);
}

bool has_store(const policy::OperatorConfig& config) {
    const Settings settings = Settings::read(config);
    if (settings.enabled || settings.forbidden) return settings.enabled;
    return ::access((store_of(settings, "").path + "/format").c_str(), R_OK) == 0;
}

void require_grants(const Policy& wanted, const policy::OperatorConfig& config,
                    std::string_view pod_namespace) {
    const Settings settings = Settings::read(config);
    if (!settings.enabled) throw_not_granted("snapshots", config);
    const bool is_pulled = registry::is_reference(wanted.from);
    if (is_pulled)
        registry::require_pull_grant(config, registry::Reference::parse(wanted.from),
                                     pod_namespace);
    const bool by_name = !wanted.save_on_exit.empty() ||
                         !(wanted.from.empty() || is_pulled || is_layer_id(wanted.from));
    if (by_name && !settings.by_name) throw_not_granted("snapshots by name", config);
}

}  // namespace stockade::snapshot
