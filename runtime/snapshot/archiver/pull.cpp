#include <fcntl.h>

#include <algorithm>

#include "runtime/registry/client/repository.hpp"
#include "runtime/snapshot/archiver/known_blobs.hpp"
#include "runtime/snapshot/archiver/layers.hpp"
#include "runtime/snapshot/archiver/transfer.hpp"
#include "runtime/snapshot/progress.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

using registry::Descriptor;
using registry::Repository;

// Waits for whoever fetches the same key. Each key locks one byte of a file that stays empty, so
// there are no lock files to clear away.
Fd lock_download(const Store& store, const std::string& key) {
    constexpr size_t digits_of_offset = 15;
    Fd file = sys::open_at(store.folder(), "downloads.lock", O_RDWR | O_CREAT, 0600);
    struct flock byte{
        .l_type = F_WRLCK,
        .l_whence = SEEK_SET,
        .l_start = text::to_integer<off_t>(key.substr(0, digits_of_offset), 16).value(),
        .l_len = 1};
    sys::check(sys::retry([&] { return ::fcntl(file.get(), F_OFD_SETLKW, &byte); }),
               "wait for another download");
    return file;
}

// The topmost layers of the image, as far as `push` marked them.
std::span<const Descriptor> snapshot_blobs(const registry::Manifest& manifest) {
    const auto base = std::ranges::find(manifest.layers.rbegin(), manifest.layers.rend(), false,
                                        &Descriptor::is_snapshot_layer);
    const auto count = static_cast<size_t>(base - manifest.layers.rbegin());
    if (count == 0)
        throw Error(
            "this is an image, not a snapshot; give it to your engine as the container's image");
    if (count > max_chain)
        throw Error("it has {} snapshot layers, and {} is the most", count, max_chain);
    return std::span(manifest.layers).last(count);
}

// A child unpacks the blob as it arrives, and publishes it only once we have checked the digest.
Chain fetch_layer(const Store& store, Repository& repository, const Descriptor& blob,
                  LayerImport request) {
    sys::Pipe content = make_wide_pipe();
    sys::Pipe verdict = sys::make_pipe();
    sys::ChildTask importer([&](FdRef) {
        content.writer.reset();
        verdict.writer.reset();
        request.verify = [&] {
            if (sys::read_all(verdict.reader, "the verdict").empty())
                throw Error("the download failed");
        };
        Chain chain = import_layer(store, content.reader, request);
        sys::ChildTask::Result result{chain.layers[0].id};
        // Its lock keeps gc away until we have our own.
        result.descriptors.push_back(std::move(chain.lock));
        return result;
    });
    content.reader.reset();
    {
        // Both close before anything waits for the child.
        const Fd writer = std::move(content.writer);
        const Fd approval = std::move(verdict.writer);
        Progress progress("pulling", [&] { return blob.size; });
        std::uint64_t received = 0;
        try {
            repository.download(blob, [&](std::string_view bytes) {
                sys::write_all(writer, bytes, "the importer");
                progress.reach(received += bytes.size());
            });
            sys::write_all(approval, "1", "the importer");
        } catch (const SysError& error) {
            // The child has stopped reading, and its own error says why.
            if (error.number() != EPIPE) throw;
        }
    }
    return store.chain(in_context(blob.digest, [&] { return importer.finish(); }).text);
}

Chain fetch_missing(const Store& store, Repository& repository, const Owners& owners) {
    const registry::Manifest manifest = repository.get_manifest();
    const std::span<const Descriptor> blobs = snapshot_blobs(manifest);
    const std::vector<std::string> keys = cache_keys(blobs, owners);
    size_t present = keys.size();
    std::optional<Chain> chain;
    while (present > 0 && !(chain = store.find_cached(keys[present - 1]))) --present;

    std::vector<std::string> diff_ids;
    for (size_t i = present; i < blobs.size(); ++i) {
        const Fd lock = lock_download(store, keys[i]);
        if (auto fetched_meanwhile = store.find_cached(keys[i])) {
            chain = std::move(fetched_meanwhile);
            continue;
        }
        if (diff_ids.empty())
            diff_ids = registry::read_diff_ids(repository.download_text(manifest.config),
                                               manifest.layers.size());
        chain = fetch_layer(store, repository, blobs[i],
                            {.parent = chain ? chain->layers[0].id : "", .owners = owners});
        const std::string& id = chain->layers[0].id;
        KnownBlob{blobs[i], diff_ids[diff_ids.size() - blobs.size() + i]}.save(store, id);
        store.cache(keys[i], id);
    }
    return std::move(chain.value());
}

}  // namespace

Chain pull(const Store& store, const registry::Reference& source, const Owners& owners,
           const registry::Access& access) {
    // A tag can move, but what a digest names never changes.
    const std::string key =
        source.digest.empty() ? "" : cache_key(source.name(), source.digest, owners);
    if (auto known = key.empty() ? std::nullopt : store.find_cached(key)) return std::move(*known);
    Repository repository(source, access, Repository::Use::pull);
    Chain chain = fetch_missing(store, repository, owners);
    store.cache(cache_key(source.name(), repository.manifest_digest(), owners), chain.layers[0].id);
    return chain;
}

}  // namespace stockade::snapshot
