#include <archive_entry.h>

#include <algorithm>
#include <map>
#include <memory>

#include "runtime/snapshot/archiver/archive.hpp"
#include "runtime/snapshot/diff.hpp"
#include "runtime/snapshot/progress.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::snapshot {
namespace {

using Entry = std::unique_ptr<archive_entry, decltype(&archive_entry_free)>;

Entry make_entry(const std::string& path, mode_t mode) {
    Entry entry(archive_entry_new(), archive_entry_free);
    archive_entry_copy_pathname(entry.get(), path.c_str());
    archive_entry_set_mode(entry.get(), mode);
    archive_entry_set_size(entry.get(), 0);
    return entry;
}

class Exporter {
public:
    Exporter(const ArchiveContent& content, const IdTranslator& ids, TarWriter& tar,
             bool shows_progress)
        : content_(content),
          ids_(ids),
          tar_(tar),
          progress_(shows_progress ? "exporting" : "",
                    [&content] { return measure(content.trees); }) {}

    void run() {
        for (size_t i = 0; i < content_.baselines.size(); ++i) {
            const Entry entry = make_entry(fmt::format(".stockade-baseline-{}", i), S_IFREG | 0600);
            archive_entry_set_size(entry.get(), std::ssize(content_.baselines[i]));
            put(entry);
            tar_.write(content_.baselines[i]);
        }
        for (const auto& [path, tree] : content_.since) {
            if (!content_.trees.contains(path)) refuse_difference(path);
        }
        for (const auto& [path, root] : content_.trees) {
            const auto old = content_.since.find(path);
            const std::string dir = path == "/" ? "" : path.substr(1) + "/";
            links_.clear();
            if (!root.is_implied()) put(describe(root, dir.empty() ? "./" : dir));
            add_children(old != content_.since.end() ? &old->second : nullptr, root, dir);
        }
    }

private:
    [[noreturn]] static void refuse_difference(const std::string& path) {
        throw Error(
            "'{}' is changed only in the older snapshot, and an archive cannot put back what the "
            "image has there; --since needs an ancestor, or an earlier save of the same container",
            path);
    }

    // `old` is the same directory in the older snapshot, if only the difference is wanted.
    // `dir` is empty or ends in a slash.
    void add_children(const Node* old, const Node& node, const std::string& dir) {
        for (const std::string& name : all_names(old, node)) {
            // What lies below a volume's mount point is hidden, and the volume takes its place.
            if (std::ranges::binary_search(content_.header.volumes, "/" + dir + name)) continue;
            const auto before = old != nullptr ? old->child(name) : std::nullopt;
            const auto current = node.child(name);
            if (current) {
                add(before ? &*before : nullptr, *current, dir);
            } else if (before && !(node.hides_image() && before->is_deletion())) {
                if (!node.hides_image() && !content_.continues) refuse_difference(before->path());
                add_deletion(*before, dir);
            }
        }
    }

    void add(const Node* old, const Node& node, const std::string& dir) {
        if (node.name().starts_with(whiteout_prefix)) refuse_name(node);
        if (node.is_deletion()) {
            if (old == nullptr || !old->is_deletion()) add_deletion(node, dir);
        } else if (S_ISSOCK(node.status().st_mode)) {
            log::warn("'{}' is a socket, which an archive cannot store", node.path());
        } else if (node.is_directory()) {
            add_directory(old, node, dir + node.name() + "/");
        } else if (old == nullptr || !is_unchanged(*old, node)) {
            node.with_path_in_errors([&] { add_file(node, dir + node.name()); });
        }
    }

    // A hard link can lead only to a file of the same archive, so linked files are written again.
    static bool is_unchanged(const Node& old, const Node& node) {
        return sys::same_file(old.status(), node.status()) ||
               (node.status().st_nlink == 1 && old.status().st_nlink == 1 &&
                same_file_state(old, node));
    }

    void add_directory(const Node* old, const Node& node, const std::string& path) {
        const bool merges =
            old != nullptr && old->is_directory() && old->hides_image() == node.hides_image();
        if (old != nullptr && !merges && !node.hides_image() && !content_.continues)
            refuse_difference(node.path());
        const bool is_opaque =
            !merges && (node.is_opaque() || (old != nullptr && old->is_directory()));
        // An implied directory is left out again, unless nothing in it would imply it.
        const bool is_listed = !node.is_implied() || (!is_opaque && node.names().empty());
        if (is_listed) pending_.push_back(describe(node, path));
        if (is_listed && (!merges || !same_file_state(*old, node))) put_pending();
        if (is_opaque) add_mark(path + std::string(opaque_entry));
        add_children(merges ? old : nullptr, node, path);
        if (is_listed && !pending_.empty()) pending_.pop_back();
    }

    void add_deletion(const Node& node, const std::string& dir) {
        if (node.name().starts_with(whiteout_prefix)) refuse_name(node);
        add_mark(dir + std::string(whiteout_prefix) + node.name());
    }

    [[noreturn]] static void refuse_name(const Node& node) {
        throw Error("'{}': the OCI layer format cannot store a name that starts with '{}'",
                    node.path(), whiteout_prefix);
    }

    void put_pending() {
        for (const Entry& entry : std::exchange(pending_, {})) tar_.begin(entry.get());
    }

    void put(const Entry& entry) {
        put_pending();
        tar_.begin(entry.get());
        progress_.reach(done_ += block_size);
    }

    void add_mark(const std::string& path) { put(make_entry(path, S_IFREG)); }

    Entry describe(const Node& node, const std::string& path) const {
        const Attributes attributes = node.attributes();
        Entry entry = make_entry(path, attributes.mode);
        archive_entry_set_uid(entry.get(), ids_.to_container(IdKind::user, attributes.uid));
        archive_entry_set_gid(entry.get(), ids_.to_container(IdKind::group, attributes.gid));
        archive_entry_set_mtime(entry.get(), attributes.modified.tv_sec,
                                attributes.modified.tv_nsec);
        for (const auto& [name, stored] : attributes.xattrs) {
            if (name.starts_with(overlay_prefix) || name.starts_with("trusted.overlay.")) {
                log::warn("'{}': an attribute of overlayfs is left out", node.path());
                continue;
            }
            const std::string value = ids_.xattr_to_container(name, stored);
            archive_entry_xattr_add_entry(entry.get(), name.c_str(), value.data(), value.size());
        }
        return entry;
    }

    void add_file(const Node& node, const std::string& path) {
        const struct stat& status = node.status();
        const Entry entry = describe(node, path);
        if (status.st_nlink > 1) {
            const auto [first, is_new] = links_.try_emplace({status.st_dev, status.st_ino}, path);
            if (!is_new) {
                archive_entry_copy_hardlink(entry.get(), first->second.c_str());
                put(entry);
                return;
            }
        }
        if (S_ISREG(status.st_mode)) {
            add_content(entry, node.open_content(), status.st_size);
            return;
        }
        if (S_ISLNK(status.st_mode)) {
            archive_entry_copy_symlink(entry.get(), node.link_target().c_str());
        }
        archive_entry_set_rdev(entry.get(), status.st_rdev);
        put(entry);
    }

    // Holes are written as zeros: Podman cannot save or push an image with a sparse entry.
    void add_content(const Entry& entry, FdRef file, off_t size) {
        archive_entry_set_size(entry.get(), size);
        put(entry);
        for (off_t position = 0; position < size;) {
            const size_t wanted = std::min<size_t>(buffer_.size(), size - position);
            const ssize_t count =
                sys::check(::pread(file.get(), buffer_.data(), wanted, position), "read");
            if (count == 0) throw SysError(ESTALE, "copy a file that shrinks");
            tar_.write({buffer_.data(), static_cast<size_t>(count)});
            position += count;
            progress_.reach(done_ += count);
        }
    }

    const ArchiveContent& content_;
    const IdTranslator& ids_;
    TarWriter& tar_;
    Progress progress_;
    std::uint64_t done_ = 0;
    std::map<std::pair<dev_t, ino_t>, std::string> links_;
    // Unchanged directories, which are written only if something in them is.
    std::vector<Entry> pending_;
    std::vector<char> buffer_ = std::vector<char>(size_t{128} << 10);
};

}  // namespace

void write_archive(const ArchiveContent& content, const IdTranslator& ids,
                   const ArchiveOutput& output) {
    TarWriter tar(output, content.header);
    Exporter(content, ids, tar, output.shows_progress).run();
    tar.close();
}

}  // namespace stockade::snapshot
