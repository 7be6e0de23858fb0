// The value of io.stockade.snapshot, and what the operator must have granted for it.
#pragma once

#include <string>

#include "runtime/policy/operator_config.hpp"
#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

// Names the policy in annotations and profiles.
inline constexpr std::string_view policy_key = "snapshot";

// The section "snapshots" of the operator config.
struct Settings {
    static Settings read(const policy::OperatorConfig& config);

    bool enabled = false;
    bool forbidden = false;  // `enabled` is false, not merely absent.
    bool by_name = false;
    std::string store;  // Empty: the default.
    std::optional<std::uint64_t> max_bytes;
};

struct Policy {
    std::string from;          // A name, an id or a reference in a registry; empty: the image.
    std::string save_on_exit;  // A name, or empty.
    bool ephemeral = false;
    std::vector<std::string> volumes;  // Their paths in the container, sorted.
};

Policy read_policy(const policy::Written& written);

// The lines to add, and where.
std::string grant_advice(const policy::OperatorConfig& config);

// These throw, with that advice, if the grant is missing.
StoreOptions granted_store(const policy::OperatorConfig& config, const std::string& pod_namespace);
void require_grants(const Policy& wanted, const policy::OperatorConfig& config,
                    std::string_view pod_namespace);

// The grant is there to stop annotations, which a workload may have written. What the user asks for
// on the command line needs none, unless the config forbids snapshots.
StoreOptions own_store(const policy::OperatorConfig& config, const std::string& pod_namespace);
// Whether the snapshot commands have a store: one that is granted, or that `stockade jail` made.
bool has_store(const policy::OperatorConfig& config);

}  // namespace stockade::snapshot
