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

// Waits for any other pull of the same key. Each key locks one byte of a file that stays empty, so
// there are no lock files to remove.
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

// The topmost layers of the image, which `push` marked as those of a snapshot.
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

void download_to(FdRef file, Repository& repository, const Descriptor& blob) {
    Progress progress("pulling", [&] { return blob.size; });
    std::uint64_t received = 0;
    repository.download(blob, [&](std::string_view bytes) {
        sys::write_all(file, bytes, "the download");
        progress.reach(received += bytes.size());
    });
}

// With maxBytes, an import holds a lock that every save waits for, also the one at `delete`. A slow
// registry must not delay those, so the import starts only once the blob is here.
Chain download_then_unpack(const Store& store, Repository& repository, const Descriptor& blob,
                           LayerImport request) {
    const std::uint64_t limit = store.options().max_bytes.value();
    if (blob.size > limit) {
        throw Error("{} has {}, and snapshots.maxBytes is {}", blob.digest,
                    describe_size(blob.size), describe_size(limit));
    }
    const Fd file = sys::open_at(store.folder(), "tmp", O_TMPFILE | O_RDWR, 0600);
    download_to(file, repository, blob);
    sys::check(::lseek(file.get(), 0, SEEK_SET), "rewind the download");
    request.shows_progress = true;
    return in_context(blob.digest, [&] { return import_layer(store, file, request); });
}

// A child unpacks the blob as it arrives, and publishes it only once we have checked the digest.
Chain unpack_while_downloading(const Store& store, Repository& repository, const Descriptor& blob,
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
        // This lock stops gc from removing the snapshot layer before the parent has locked it.
        result.descriptors.push_back(std::move(chain.lock));
        return result;
    });
    content.reader.reset();
    {
        // Both close before anything waits for the child.
        const Fd writer = std::move(content.writer);
        const Fd approval = std::move(verdict.writer);
        try {
            download_to(writer, repository, blob);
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

    const auto fetch_layer =
        store.options().max_bytes ? download_then_unpack : unpack_while_downloading;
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
