// What the store remembers of pushes and pulls, so that no blob is sent or fetched twice.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/registry/client/manifest.hpp"
#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

// A blob that a snapshot layer was pushed as, or pulled from. There is one for each media type.
struct KnownBlob {
    // Nothing if the record is missing or damaged, which costs only an upload.
    static std::optional<KnownBlob> load(const Store& store, const std::string& layer_id,
                                         std::string_view media_type);
    void save(const Store& store, const std::string& layer_id) const;

    registry::Descriptor descriptor;
    std::string diff_id;
};

// For each of `blobs`, lowest first, the cache key of the snapshot that ends with it.
std::vector<std::string> cache_keys(std::span<const registry::Descriptor> blobs,
                                    const Owners& owners);
// The cache key of the snapshot that a reference with a digest names.
std::string cache_key(const std::string& repository, const std::string& digest,
                      const Owners& owners);

}  // namespace stockade::snapshot
