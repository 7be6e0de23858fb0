#include "bundle/annotations/annotations.hpp"

#include <algorithm>

#include "runtime/egress/policy.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::bundle {
namespace {

using Annotations = std::span<const std::pair<std::string, std::string>>;
using Engine = policy::OperatorConfig::Engine;

constexpr std::string_view known_keys[] = {"jail", "landlock", "egress", "snapshot"};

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

// `rest` is the key without our prefix. A key that would be ignored would mean no sandbox.
void check_key(std::string_view key, std::string_view rest, const Policies& policies) {
    if (std::ranges::find(known_keys, rest) != std::end(known_keys)) return;
    const std::string shown = text::printable(key);
    const std::string_view feature = rest.substr(0, rest.find('.'));
    if (std::ranges::find(known_keys, feature) == std::end(known_keys)) {
        const auto meant = text::nearest(feature, known_keys);
        throw Error("annotation {}: unknown key{}", shown,
                    meant ? fmt::format(" (did you mean '{}{}'?)", annotation_prefix, *meant)
                          : "; the keys are " + text::join(known_keys, ", "));
    }
    const bool per_container = feature == "landlock" || feature == "snapshot";
    if (!per_container || !policy::is_name(rest.substr(feature.size() + 1))) {
        throw Error("annotation {}: unknown key; '{}{}' holds the whole policy", shown,
                    annotation_prefix, feature);
    }
    if (policies.pod.container.empty()) {
        throw Error(
            "annotation {}: unknown key; '{}{}' holds the whole policy, and a key for one "
            "container needs a pod and \"engine\" in {}",
            shown, annotation_prefix, feature, policies.config.path);
    }
}

std::optional<policy::Written> policy_for(policy::Feature feature, Annotations annotations,
                                          const Policies& policies) {
    std::string key = fmt::format("{}{}", annotation_prefix, policy::name_of(feature));
    if (feature != policy::Feature::egress && !policies.pod.container.empty()) {
        std::string own = key + "." + policies.pod.container;
        if (value_of(annotations, own)) key = std::move(own);
    }
    const auto value = value_of(annotations, key);
    if (!value) return std::nullopt;
    return policy::expand_profiles(policy::read_policy("annotation " + key, *value), feature,
                                   policies.config);
}

std::string jail_profile(Annotations annotations) {
    const auto value = value_of(annotations, "io.stockade.jail");
    if (!value) return {};
    const policy::Written written = policy::read_policy("annotation io.stockade.jail", *value);
    const std::string_view name = text::trim(*value);
    if (std::ranges::find(policy::jail_profiles, name) == std::end(policy::jail_profiles)) {
        written.reject(name, fmt::format("not {}{}", text::join(policy::jail_profiles, " or "),
                                         text::suggestion(name, policy::jail_profiles)));
    }
    return std::string(name);
}

// A sandbox that fails shows only among the pod's events. So one whose annotations are malformed
// starts with no egress at all, and the pod's containers then fail with the cause.
void read_for_sandbox(Annotations annotations, Policies& policies) {
    try {
        policies.jail = jail_profile(annotations);
        policies.egress = policy_for(policy::Feature::egress, annotations, policies);
        if (policies.egress) egress::Policy::parse(*policies.egress);
    } catch (const Error&) {
        policies.jail = "hardened";
        policies.egress = policy::read_policy("a malformed annotation", "none");
    }
}

}  // namespace

Policies read_annotations(Annotations annotations, policy::OperatorConfig config) {
    Policies policies{.config = std::move(config)};
    policies.pod = identify(annotations, policies.config.engine);
    // A sandbox holds only the engine's pause program. Mistakes that do not concern it are left
    // for the pod's containers to report, since only their failures reach the pod's status.
    const bool sandbox = policies.pod.is_sandbox;
    if (sandbox) policies.config.floor.landlock.reset();

    bool any = false;
    for (const auto& [key, value] : annotations) {
        const auto rest = policy::after(key, annotation_prefix);
        if (rest && !sandbox) check_key(key, *rest, policies);
        any = any || rest;
    }
    if (!any) return policies;

    if (sandbox) {
        read_for_sandbox(annotations, policies);
    } else {
        policies.jail = jail_profile(annotations);
        policies.egress = policy_for(policy::Feature::egress, annotations, policies);
        policies.landlock = policy_for(policy::Feature::landlock, annotations, policies);
        policies.snapshot = policy_for(policy::Feature::snapshot, annotations, policies);
    }
    return policies;
}

}  // namespace stockade::bundle
