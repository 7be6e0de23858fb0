// Snapshots in a registry. Each snapshot layer is one blob, and the manifest is that of an image.
#pragma once

#include <optional>
#include <string>

#include "runtime/registry/settings.hpp"
#include "runtime/snapshot/store.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::snapshot {

// Sends the blobs that the repository lacks, then the manifest, and returns the manifest's digest.
// With `base`, that image's layers and settings go below the snapshot's.
std::string push(const Store& store, const std::string& name, const registry::Reference& target,
                 const std::optional<registry::Reference>& base, const registry::Access& access);

// Fetches the snapshot layers that the store's cache lacks. Concurrent pulls share each download.
Chain pull(const Store& store, const registry::Reference& source, const Owners& owners,
           const registry::Access& access);

// A pipe for a blob. At the usual 64 KiB, its two processes would spend their time switching.
inline sys::Pipe make_wide_pipe() {
    sys::Pipe pipe = sys::make_pipe();
    ::fcntl(pipe.writer.get(), F_SETPIPE_SZ, 1 << 20);
    return pipe;
}

}  // namespace stockade::snapshot
