// A container's annotations and the operator config. The workload may have written the
// annotations, so each takes rights away or names something that the operator granted.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "oci/settings.hpp"
#include "runtime/policy/operator_config.hpp"

namespace stockade::oci {

class Container;

inline constexpr std::string_view annotation_prefix = "io.stockade.";

// A container's place in Kubernetes. Empty unless the operator named the engine whose annotations
// are trusted.
struct Pod {
    std::string namespace_name;  // Satisfies policy::is_name, or is empty.
    std::string container;
    bool is_sandbox = false;
};

// What applies to one container: its own key chosen, profiles expanded, nothing interpreted yet.
struct Policies {
    // `key` is an extension's annotation without the prefix.
    std::optional<policy::Written> annotation(std::string_view key) const;

    policy::OperatorConfig config;  // Its floors apply besides the annotations.
    Pod pod;
    std::vector<std::pair<std::string_view, policy::Written>> annotations;
};

// Decodes the file, and has each extension check its sections.
policy::OperatorConfig decode_config(const policy::OperatorFile& file);

// The operator config as it is now. A container keeps the one that it was created with.
policy::OperatorFile current_operator_file(const Settings& settings);
policy::OperatorConfig current_config(const Settings& settings);
void save_operator_file(const Container& container, const policy::OperatorFile& file);

// Throws for a key of ours that is unknown, and for a value that cannot be read.
Policies read_policies(std::span<const std::pair<std::string, std::string>> annotations,
                       policy::OperatorConfig config);

// The policies that the container was created with.
Policies saved_policies(const Container& container);

}  // namespace stockade::oci
