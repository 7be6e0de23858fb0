// The output of snapshot list, inspect and diff.
#pragma once

#include "runtime/snapshot/store.hpp"

namespace stockade::cli {

enum class ReportFormat { table, json };

void print_snapshots(const snapshot::Store& store, ReportFormat format);
void print_snapshot(const snapshot::Store& store, const std::string& reference,
                    ReportFormat format);
// Without `before`, the changes are those to the image.
void print_changes(const snapshot::Store& store, const std::optional<std::string>& before,
                   const std::string& after, ReportFormat format);

}  // namespace stockade::cli
