#include "runtime/snapshot/archiver/known_blobs.hpp"

#include "runtime/registry/client/sha256.hpp"
#include "runtime/sys/digest.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::snapshot {
namespace {

constexpr int record_format = 1;

// The media type may come from a registry, so it cannot be part of a file's name.
std::string path_of(const std::string& layer_id, std::string_view media_type) {
    return fmt::format("layers/{}/blob-{}.json", layer_id, text::short_digest(media_type));
}

}  // namespace

std::optional<KnownBlob> KnownBlob::load(const Store& store, const std::string& layer_id,
                                         std::string_view media_type) {
    const std::string path = path_of(layer_id, media_type);
    const auto content = sys::read_file_if_exists(store.folder(), path);
    if (!content) return std::nullopt;
    try {
        const json::Document document(*content, store.path_of(path));
        json::read_version(document.root(), record_format);
        return KnownBlob{registry::Descriptor::read(document.root()),
                         document.root().required("diffId").string()};
    } catch (const Error& error) {
        log::debug("{}", error.what());
        return std::nullopt;
    }
}

void KnownBlob::save(const Store& store, const std::string& layer_id) const {
    json::Writer out;
    out.object(
        [&] { descriptor.write(out.field("version", record_format).field("diffId", diff_id)); });
    sys::replace_file(store.folder(), path_of(layer_id, descriptor.media_type), out.line());
}

std::vector<std::string> cache_keys(std::span<const registry::Descriptor> blobs,
                                    const Owners& owners) {
    std::vector<std::string> keys;
    for (const registry::Descriptor& blob : blobs) {
        const std::string below = keys.empty() ? owners.describe() : keys.back();
        keys.push_back(registry::Sha256().add(below).add(blob.digest).hex());
    }
    return keys;
}

std::string cache_key(const std::string& repository, const std::string& digest,
                      const Owners& owners) {
    return registry::Sha256()
        .add(fmt::format("{}@{} {}", repository, digest, owners.describe()))
        .hex();
}

}  // namespace stockade::snapshot
