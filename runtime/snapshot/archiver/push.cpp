#include <fcntl.h>

#include <algorithm>
#include <memory>

#include "runtime/registry/client/repository.hpp"
#include "runtime/registry/client/sha256.hpp"
#include "runtime/snapshot/access.hpp"
#include "runtime/snapshot/archiver/known_blobs.hpp"
#include "runtime/snapshot/archiver/layers.hpp"
#include "runtime/snapshot/archiver/transfer.hpp"
#include "runtime/snapshot/progress.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::snapshot {
namespace {

using registry::Descriptor;
using registry::Repository;
namespace media_type = registry::media_type;

size_t read_some(FdRef file, std::span<char> buffer) {
    return sys::check(sys::retry([&] { return ::read(file.get(), buffer.data(), buffer.size()); }),
                      "read a blob");
}

// A child process that writes a snapshot layer's blob while we send it.
class BlobProducer {
public:
    BlobProducer(const Store& store, const Layer& layer, Compression compression) {
        sys::Pipe pipe = make_wide_pipe();
        task_.emplace([&](FdRef) {
            pipe.reader.reset();
            return sys::ChildTask::Result{ask_with_file_access([&] {
                registry::Sha256 tar;
                export_layer(store, layer, pipe.writer, compression,
                             [&](std::string_view bytes) { tar.add(bytes); });
                return tar.digest();
            })};
        });
        reader_ = std::move(pipe.reader);
    }

    // At the end it throws if the child has failed, so that a cut blob is never completed.
    size_t read(std::span<char> buffer) {
        const size_t size = read_some(reader_, buffer);
        if (size == 0 && diff_id_.empty()) diff_id_ = task_->finish().text;
        return size;
    }

    const std::string& diff_id() const { return diff_id_; }

private:
    std::optional<sys::ChildTask> task_;
    Fd reader_;  // Closed first, which stops the child that task_ waits for.
    std::string diff_id_;
};

KnownBlob upload_layer(const Store& store, const Layer& layer, Compression compression,
                       Repository& repository) {
    // The compressed size is known only at the end.
    Progress progress("pushing", [] { return 0; });
    std::optional<BlobProducer> producer;
    Descriptor blob = repository.upload([&] {
        producer.emplace(store, layer, compression);
        return [&, sent = std::uint64_t{0}](std::span<char> buffer) mutable {
            const size_t size = producer->read(buffer);
            progress.reach(sent += size);
            return size;
        };
    });
    blob.media_type =
        compression == Compression::gzip ? media_type::gzip_layer : media_type::zstd_layer;
    blob.is_snapshot_layer = true;
    return {std::move(blob), producer->diff_id()};
}

// zstd is many times faster, but only gzip works with every engine.
KnownBlob send_layer(const Store& store, const Layer& layer, bool is_for_engines,
                     Repository& repository) {
    for (const std::string_view type : {media_type::zstd_layer, media_type::gzip_layer}) {
        if (is_for_engines && type != media_type::gzip_layer) continue;
        const auto known = KnownBlob::load(store, layer.id, type);
        if (known && repository.has_blob(known->descriptor.digest)) return *known;
    }
    KnownBlob sent = upload_layer(
        store, layer, is_for_engines ? Compression::gzip : Compression::zstd, repository);
    log::attempt([&] { sent.save(store, layer.id); });
    return sent;
}

// Through a file, so that a failed upload does not repeat the download.
void copy_blob(const Store& store, const Descriptor& blob, Repository& source, Repository& target) {
    const Fd file = sys::open_at(store.folder(), "tmp", O_TMPFILE | O_RDWR, 0600);
    Progress progress("copying the base", [&] { return 2 * blob.size; });
    std::uint64_t moved = 0;
    source.download(blob, [&](std::string_view bytes) {
        sys::write_all(file, bytes, "a layer of the base image");
        progress.reach(moved += bytes.size());
    });
    target.upload([&] {
        sys::check(::lseek(file.get(), 0, SEEK_SET), "rewind a layer of the base image");
        moved = blob.size;
        return [&](std::span<char> buffer) {
            const size_t size = read_some(file, buffer);
            progress.reach(moved += size);
            return size;
        };
    });
}

// Adds the image's layers to `manifest`, and returns its config.
std::string send_base(const Store& store, Repository source, Repository& target,
                      registry::Manifest& manifest) {
    const registry::Manifest image = source.get_manifest();
    for (Descriptor blob : image.layers) {
        if (!target.has_blob(blob.digest) && !target.mount_blob(blob.digest))
            copy_blob(store, blob, source, target);
        // The base may itself be a pushed snapshot, whose layers are not part of this one.
        blob.is_snapshot_layer = false;
        manifest.layers.push_back(std::move(blob));
    }
    return source.download_text(image.config);
}

Descriptor send_config(const std::string& text, Repository& repository) {
    const Descriptor blob{media_type::config, registry::Sha256().add(text).digest(), text.size()};
    if (repository.has_blob(blob.digest)) return blob;
    repository.upload([&] {
        return [rest = std::string_view(text)](std::span<char> buffer) mutable {
            const size_t size = rest.copy(buffer.data(), buffer.size());
            rest.remove_prefix(size);
            return size;
        };
    });
    return blob;
}

// A later pull of this snapshot or of a child then need not fetch what came from here.
void remember(const Store& store, const std::vector<Layer>& layers,
              std::span<const Descriptor> blobs, const std::string& manifest_key) {
    const std::vector<std::string> keys = cache_keys(blobs, layers[0].owners);
    for (size_t i = 0; i < layers.size(); ++i) {
        // Memory is not pushed, and a reference must mean the same on every node.
        if (!layers[i].has_memory) store.cache(keys[i], layers[i].id);
    }
    if (!layers.back().has_memory) store.cache(manifest_key, layers.back().id);
}

}  // namespace

std::string push(const Store& store, const std::string& name, const registry::Reference& target,
                 const std::optional<registry::Reference>& base, const registry::Access& access) {
    if (!target.digest.empty()) throw Error("a push needs a tag, not a digest");
    const Chain chain = store.chain(name);
    if (chain.layers[0].has_memory)
        log::warn("only the files of '{}' are pushed, not its memory", name);
    const bool can_mount =
        base && base->host == target.host && base->repository != target.repository;
    Repository repository(target, access, Repository::Use::push, can_mount ? base->repository : "");

    registry::Manifest manifest;
    std::string base_config;
    if (base) {
        base_config = in_context("--base " + base->text(), [&] {
            return send_base(store, {*base, access, Repository::Use::pull}, repository, manifest);
        });
    }
    const std::vector<Layer> lowest_first(chain.layers.rbegin(), chain.layers.rend());
    std::vector<registry::AddedLayer> added;
    for (const Layer& layer : lowest_first) {
        KnownBlob blob = send_layer(store, layer, base.has_value(), repository);
        manifest.layers.push_back(std::move(blob.descriptor));
        added.push_back({std::move(blob.diff_id), layer.created});
    }
    manifest.config = send_config(registry::extend_config(base_config, added), repository);
    std::string digest = repository.put_manifest(manifest);
    log::attempt([&] {
        remember(store, lowest_first, std::span(manifest.layers).last(added.size()),
                 cache_key(target.name(), digest, chain.layers[0].owners));
    });
    return digest;
}

}  // namespace stockade::snapshot
