#include "oci/extensions/policies.hpp"

#include <algorithm>

#include "oci/extensions/extension.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

using Annotations = std::span<const std::pair<std::string, std::string>>;
using Engine = policy::OperatorConfig::Engine;

struct IdentityKeys {
    std::string_view type;
    std::string_view namespace_name;
    std::string_view container;
};
constexpr IdentityKeys containerd_keys{"io.kubernetes.cri.container-type",
                                       "io.kubernetes.cri.sandbox-namespace",
                                       "io.kubernetes.cri.container-name"};
constexpr IdentityKeys cri_o_keys{"io.kubernetes.cri-o.ContainerType",
                                  "io.kubernetes.pod.namespace", "io.kubernetes.container.name"};

std::optional<std::string_view> value_of(Annotations annotations, std::string_view key) {
    for (const auto& [name, value] : annotations) {
        if (name == key) return value;
    }
    return std::nullopt;
}

Pod identify(Annotations annotations, Engine engine) {
    if (engine == Engine::none) return {};
    const IdentityKeys& keys = engine == Engine::containerd ? containerd_keys : cri_o_keys;
    const auto name = [&](std::string_view key) {
        const std::string_view value = value_of(annotations, key).value_or("");
        if (!value.empty() && !policy::is_name(value)) {
            throw Error("annotation {}: {}", key, policy::name_rule);
        }
        return std::string(value);
    };
    if (value_of(annotations, keys.type) == "sandbox") {
        return {.namespace_name = name(keys.namespace_name), .is_sandbox = true};
    }
    return {.namespace_name = name(keys.namespace_name), .container = name(keys.container)};
}

[[noreturn]] void reject_unknown(const std::string& shown, std::string_view word) {
    std::vector<std::string_view> keys;
    for (const Extension* extension : all_extensions()) {
        if (!extension->annotation.key.empty()) keys.push_back(extension->annotation.key);
    }
    const auto meant = text::nearest(word, keys);
    throw Error("annotation {}: unknown key{}", shown,
                meant ? fmt::format(" (did you mean '{}{}'?)", annotation_prefix, *meant)
                      : "; the keys are " + text::join(keys, ", "));
}

// `rest` is the key without our prefix. A key that was ignored would mean no protection.
void check_key(std::string_view key, std::string_view rest, const Policies& policies) {
    const std::string shown = text::printable(key);
    const std::string_view word = rest.substr(0, rest.find('.'));
    const auto extensions = all_extensions();
    const auto found = std::ranges::find(
        extensions, word, [](const Extension* each) { return each->annotation.key; });
    if (word.empty() || found == extensions.end()) reject_unknown(shown, word);
    if (word == rest) return;
    if (!(*found)->annotation.per_container || !policy::is_name(rest.substr(word.size() + 1))) {
        throw Error("annotation {}: unknown key; '{}{}' holds the whole policy", shown,
                    annotation_prefix, word);
    }
    if (policies.pod.container.empty()) {
        throw Error(
            "annotation {}: unknown key; '{}{}' holds the whole policy, and a key for one "
            "container needs a pod and \"engine\" in {}",
            shown, annotation_prefix, word, policies.config.path);
    }
}

void read_annotation(const Annotation& wanted, Annotations annotations, Policies& policies) {
    std::string key = fmt::format("{}{}", annotation_prefix, wanted.key);
    if (wanted.per_container && !policies.pod.container.empty()) {
        std::string own = key + "." + policies.pod.container;
        if (value_of(annotations, own)) key = std::move(own);
    }
    const auto value = value_of(annotations, key);
    if (!value) return;
    policy::Written written = policy::read_policy("annotation " + key, *value);
    if (wanted.has_profiles) {
        written = policy::expand_profiles(std::move(written), wanted.key, policies.config);
    }
    policies.annotations.emplace_back(wanted.key, std::move(written));
}

// A sandbox runs only the engine's pause program, and its failure shows only among the pod's
// events. So one with malformed annotations starts with the strictest values, and the pod's
// containers then fail with the cause.
void read_for_sandbox(Annotations annotations, Policies& policies) {
    std::vector<const Extension*> applying;
    for (const Extension* extension : all_extensions()) {
        const Annotation& each = extension->annotation;
        if (each.sandbox_fallback.empty()) {
            std::erase_if(policies.config.floors,
                          [&](auto& floor) { return floor.key == each.key; });
        } else {
            applying.push_back(extension);
        }
    }
    try {
        for (const Extension* extension : applying) {
            read_annotation(extension->annotation, annotations, policies);
            if (extension->check_policies != nullptr) extension->check_policies(policies);
        }
    } catch (const Error&) {
        policies.annotations.clear();
        for (const Extension* extension : applying) {
            const Annotation& each = extension->annotation;
            policies.annotations.emplace_back(
                each.key, policy::read_policy("a malformed annotation", each.sandbox_fallback));
        }
    }
}

}  // namespace

std::optional<policy::Written> Policies::annotation(std::string_view key) const {
    for (const auto& [name, written] : annotations) {
        if (name == key) return written;
    }
    return std::nullopt;
}

policy::OperatorConfig decode_config(const policy::OperatorFile& file) {
    if (file.content.empty()) return {.path = file.path};
    policy::Vocabulary vocabulary;
    for (const Extension* extension : all_extensions()) {
        const Annotation& annotation = extension->annotation;
        if (annotation.has_floor) vocabulary.floors.push_back(annotation.key);
        if (annotation.has_profiles) vocabulary.profiles.push_back(annotation.key);
        for (const std::string_view name : extension->sections) vocabulary.sections.push_back(name);
    }
    policy::OperatorConfig config = policy::decode_operator_config(file, vocabulary);
    for (const Extension* extension : all_extensions()) {
        if (extension->check_config != nullptr) extension->check_config(config);
    }
    return config;
}

policy::OperatorFile current_operator_file(const Settings& settings) {
    return policy::read_operator_file(settings.operator_config, settings.invoked_as);
}

policy::OperatorConfig current_config(const Settings& settings) {
    return decode_config(current_operator_file(settings));
}

void save_operator_file(const Container& container, const policy::OperatorFile& file) {
    if (file.content.empty()) return;
    sys::create_file(container.folder().fd(), file::operator_config, file.content);
}

Policies read_policies(Annotations annotations, policy::OperatorConfig config) {
    Policies policies{.config = std::move(config)};
    policies.pod = identify(annotations, policies.config.engine);
    if (policies.pod.is_sandbox) {
        read_for_sandbox(annotations, policies);
        return policies;
    }
    bool any = false;
    for (const auto& [key, value] : annotations) {
        const auto rest = policy::after(key, annotation_prefix);
        if (rest) check_key(key, *rest, policies);
        any = any || rest;
    }
    if (!any) return policies;
    for (const Extension* extension : all_extensions()) {
        read_annotation(extension->annotation, annotations, policies);
    }
    return policies;
}

Policies saved_policies(const Container& container) {
    const Folder& folder = container.folder();
    const policy::OperatorFile copy{
        .path = sys::join_path(folder.path(), file::operator_config),
        .content = sys::read_file_if_exists(folder.fd(), file::operator_config).value_or("")};
    return read_policies(container.record().annotations, decode_config(copy));
}

}  // namespace stockade::oci
