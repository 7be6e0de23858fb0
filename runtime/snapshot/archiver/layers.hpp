// Moves snapshots between the store and OCI layers. For an ordinary user the files are read and
// written in a child process; see with_file_access().
#pragma once

#include "runtime/snapshot/archiver/tar_writer.hpp"
#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

// Writes one snapshot layer's own changes. The same one gives the same bytes. `observe_tar`, if
// set, sees them before they are compressed.
void export_layer(const Store& store, const Layer& layer, FdRef output, Compression compression,
                  const std::function<void(std::string_view)>& observe_tar = {});

// Writes what leads from the snapshot `since` to the snapshot `layers`, as one OCI layer. If
// `since` is empty, that is from the image.
void export_snapshot(const Store& store, const std::vector<Layer>& layers,
                     const std::vector<Layer>& since, const ArchiveOutput& output);

struct LayerImport {
    std::string parent;  // A name or an id. Empty: the image.
    Owners owners;
    std::string name;  // May be empty.
    // Runs once the input has been read to its end. If it throws, nothing is published.
    std::function<void()> verify;
    bool shows_progress = false;
};

// Makes a snapshot from an untrusted OCI layer. It is safe from collect() while the result lives.
Chain import_layer(const Store& store, FdRef input, const LayerImport& request);

}  // namespace stockade::snapshot
