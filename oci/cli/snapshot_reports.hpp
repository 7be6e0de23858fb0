// The output of snapshot list, inspect, diff and apply.
#pragma once

#include "oci/extensions/snapshot/save.hpp"
#include "runtime/snapshot/apply.hpp"

namespace stockade::cli {

enum class ReportFormat { table, json };

void print_snapshots(const snapshot::Store& store, ReportFormat format);
void print_snapshot(const snapshot::Store& store, const std::string& name_or_id,
                    ReportFormat format);
// Without `before`, the changes are those to the image.
void print_changes(const std::optional<oci::Changes>& before, const oci::Changes& after,
                   ReportFormat format);
// Applies a volume's changes and lists them. Throws at the end if there were conflicts.
void apply_and_print(const snapshot::Store& store, const std::string& name_or_id,
                     const std::string& volume, const std::string& folder,
                     snapshot::ApplyOptions options, ReportFormat format);

}  // namespace stockade::cli
