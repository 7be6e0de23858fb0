// Our annotations. The workload may have written them, so each takes rights away or names
// something that the operator granted.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/policy/operator_config.hpp"

namespace stockade::bundle {

inline constexpr std::string_view annotation_prefix = "io.stockade.";

// A container's place in Kubernetes. Empty unless the operator named the engine to believe.
struct Pod {
    std::string namespace_name;  // Satisfies policy::is_name, or is empty.
    std::string container;
    bool is_sandbox = false;
};

// What applies to one container: its own key chosen, profiles expanded, nothing interpreted yet.
struct Policies {
    // Its floors apply besides the annotations. A sandbox container's has no Landlock floor.
    policy::OperatorConfig config;
    Pod pod;
    std::string jail;  // Empty, or one of policy::jail_profiles.
    std::optional<policy::Written> landlock;
    std::optional<policy::Written> egress;
    std::optional<policy::Written> snapshot;
};

// Throws for a key of ours that is unknown, and for a value that cannot be read.
Policies read_annotations(std::span<const std::pair<std::string, std::string>> annotations,
                          policy::OperatorConfig config);

}  // namespace stockade::bundle
