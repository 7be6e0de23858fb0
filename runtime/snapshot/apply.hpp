// Writes a volume's changes to a folder of the host. A container made them, so nothing is reached
// through a link or a mount, and no owner, set-id bit, extended attribute or device is taken over.
#pragma once

#include <functional>

#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

enum class Outcome {
    written,
    deleted,
    conflict,  // The folder's file has changed since the container started, and stays.
    skipped,   // A device, socket or FIFO, or a file with the name of our drafts.
};
std::string_view name_of(Outcome outcome);

struct ApplyOptions {
    bool dry_run = false;
    bool force = false;  // Overwrite conflicts too.
    // `path` is relative to the folder. Files that are already as they should be are not reported.
    std::function<void(Outcome, const std::string& path, bool is_directory)> report;
};

// Each file is replaced by a rename, so an interrupted call can be repeated. It needs file access.
void apply_volume(const Store& store, const std::vector<Layer>& layers, const std::string& volume,
                  FdRef folder, const ApplyOptions& options);

}  // namespace stockade::snapshot
