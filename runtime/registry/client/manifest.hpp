// The documents of the OCI image spec, and Docker's older equivalents.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stockade::json {
class Node;
class Writer;
}  // namespace stockade::json

namespace stockade::registry {

namespace media_type {
inline constexpr const char* manifest = "application/vnd.oci.image.manifest.v1+json";
inline constexpr const char* config = "application/vnd.oci.image.config.v1+json";
inline constexpr const char* gzip_layer = "application/vnd.oci.image.layer.v1.tar+gzip";
inline constexpr const char* zstd_layer = "application/vnd.oci.image.layer.v1.tar+zstd";
}  // namespace media_type

struct Descriptor {
    static Descriptor read(const json::Node& object);
    // The members of an object.
    void write(json::Writer& out) const;

    std::string media_type;
    std::string digest;
    std::uint64_t size = 0;
    // It has the annotation io.stockade.snapshot.layer, whose value is the format's version.
    bool is_snapshot_layer = false;
};

struct Manifest {
    static Manifest read(std::string_view text);
    std::string text() const;

    Descriptor config;
    std::vector<Descriptor> layers;  // Lowest first.
};

// If `text` is an index of manifests, the digest of the one for this machine.
std::optional<std::string> choose_from_index(std::string_view text);

// The digests of the layers' tar streams, from an image config that must have `count` of them.
std::vector<std::string> read_diff_ids(std::string_view config, size_t count);

struct AddedLayer {
    std::string diff_id;  // The digest of its tar stream.
    std::string created;
};
// The image config `base` with these layers on top. An empty `base` is an image with no layers.
std::string extend_config(std::string_view base, const std::vector<AddedLayer>& layers);

}  // namespace stockade::registry
