#include "runtime/snapshot/records.hpp"

#include <linux/magic.h>

#include <ctime>

#include "runtime/sys/digest.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/mount.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::snapshot {
namespace {

std::string read_parent(json::Node record) {
    const json::Node parent = record["parent"];
    if (!parent.view().empty() && !is_layer_id(parent.view())) parent.reject("not a layer's id");
    return parent.string();
}

// Nothing, with errno set, if it cannot be examined.
std::optional<std::string> identity_of(const std::string& path) {
    struct statx status{};
    if (::statx(AT_FDCWD, path.c_str(), 0, STATX_INO | STATX_BTIME, &status) < 0) {
        return std::nullopt;
    }
    if ((status.stx_mask & STATX_BTIME) == 0) status.stx_btime = {};
    return fmt::format("{}@{}.{:09}", status.stx_ino, status.stx_btime.tv_sec,
                       status.stx_btime.tv_nsec);
}

}  // namespace

std::int64_t now_ns() {
    timespec now{};
    ::clock_gettime(CLOCK_REALTIME, &now);
    return std::int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

bool is_layer_id(std::string_view word) {
    return word.size() == 32 && word.find_first_not_of("0123456789abcdef") == word.npos;
}

Layer Layer::read(std::string id, std::string_view text, const std::string& source) {
    const json::Document document(text, source, json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, format_with_volumes);
    return {.id = std::move(id),
            .parent = read_parent(root),
            .created = root["created"].string(),
            .size = root["size"].optional<std::uint64_t>(),
            .owners = Owners::read(root),
            .base = root["base"].string(),
            .has_memory = root["memory"].boolean(),
            .image = root["image"].string(),
            .volumes = root["volumes"].strings(),
            .has_implied = root["implied"].boolean(),
            .saved_from = root["savedFrom"].string(),
            .saved_ns = root["savedAt"].integer<std::int64_t>()};
}

std::string Layer::text() const {
    json::Writer out;
    out.object([&] {
        out.field("version", volumes.empty() ? store_format : format_with_volumes);
        out.field("parent", parent).field("created", created);
        out.field("size", size).field("base", base).field("memory", has_memory);
        out.field("image", image).field("implied", has_implied).key("volumes").list(volumes);
        out.field("savedFrom", saved_from).field("savedAt", saved_ns);
        owners.write(out);
    });
    return out.line();
}

DirectoryId DirectoryId::at(const std::string& path) {
    auto identity = identity_of(path);
    if (!identity) throw SysError(errno, "examine '{}'", path);
    return {path, std::move(*identity)};
}

bool DirectoryId::is_present() const {
    return identity_of(path) == identity;
}

bool DirectoryId::is_missing() const {
    const auto now = identity_of(path);
    return now ? *now != identity : errno == ENOENT || errno == ENOTDIR;
}

Anchor Anchor::at(const std::string& path) {
    Anchor anchor{DirectoryId::at(path)};
    const Fd dir = sys::open_at(FdRef::cwd(), path, O_PATH | O_DIRECTORY);
    if (sys::filesystem_type(dir) == TMPFS_MAGIC) return anchor;
    const Fd mount = sys::enclosing_mount(dir);
    anchor.mount_root = DirectoryId::at(sys::read_link(FdRef::cwd(), sys::descriptor_path(mount)));
    return anchor;
}

bool Anchor::is_gone() const {
    if (mount_root.path.empty()) return is_missing();
    // The mount is checked twice, since it may be mounted or unmounted between the calls.
    return mount_root.is_present() && is_missing() && mount_root.is_present();
}

// A collision is harmless: attach() compares both paths with the record.
std::string Work::key_for(const std::string& state_dir, const std::string& anchor_path) {
    return text::short_digest(state_dir + '\0' + anchor_path);
}

Work Work::read(std::string key, std::string_view text, const std::string& source) {
    const json::Document document(text, source, json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, format_with_volumes);
    return {.key = std::move(key),
            .state_dir = root.required("stateDir").string(),
            .anchor = {{root.required("anchor").string(), root.required("anchorId").string()},
                       {root["volume"].string(), root["volumeId"].string()}},
            .from = root["from"].string(),
            .parent = read_parent(root),
            .owners = Owners::read(root),
            .base = root["base"].string(),
            .ephemeral = root["ephemeral"].boolean(),
            .image = root["image"].string(),
            .volumes = root["volumes"].list([](json::Node each) {
                return Volume{each.required("path").string(), each.required("source").string(),
                              each["sourceId"].string()};
            }),
            .began_ns = root["began"].integer<std::int64_t>()};
}

std::string Work::text() const {
    json::Writer out;
    out.object([&] {
        out.field("version", volumes.empty() ? store_format : format_with_volumes);
        out.field("stateDir", state_dir);
        out.field("anchor", anchor.path).field("anchorId", anchor.identity);
        // Despite its name, this key has nothing to do with `volumes`.
        out.field("volume", anchor.mount_root.path).field("volumeId", anchor.mount_root.identity);
        out.field("from", from).field("parent", parent).field("base", base);
        out.field("ephemeral", ephemeral).field("image", image).field("began", began_ns);
        out.key("volumes").array([&] {
            for (const Volume& each : volumes) {
                out.object([&] {
                    out.field("path", each.path).field("source", each.source);
                    out.field("sourceId", each.source_id);
                });
            }
        });
        owners.write(out);
    });
    return out.line();
}

std::string Work::identity() const {
    return began_ns != 0 ? fmt::format("{}@{}", key, began_ns) : "";
}

Layer Work::next_layer() const {
    Layer layer{.parent = parent,
                .owners = owners,
                .base = base,
                .image = image,
                .saved_from = identity(),
                .saved_ns = now_ns()};
    for (const Volume& each : volumes) layer.volumes.push_back(each.path);
    return layer;
}

std::string Work::container_id() const {
    return sys::base_name(state_dir);
}

bool Work::is_in_use() const {
    const auto use = sys::read_file_if_exists(FdRef::cwd(), sys::join_path(state_dir, use_file));
    return use && use->find(key) != std::string::npos;
}

}  // namespace stockade::snapshot
