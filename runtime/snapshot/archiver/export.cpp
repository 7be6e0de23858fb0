#include <archive_entry.h>

#include <map>
#include <memory>

#include "runtime/snapshot/archiver/tar_writer.hpp"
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
    Exporter(const Node& root, const IdTranslator& ids, TarWriter& tar)
        : ids_(ids), tar_(tar), progress_("exporting", [&root] { return measure(root); }) {}

    // `dir` is empty or ends in a slash.
    void add(const Node& node, const std::string& dir) {
        if (node.name().starts_with(whiteout_prefix) ||
            (node.is_deletion() && std::string(whiteout_prefix) + node.name() == opaque_entry)) {
            throw Error("'{}': the OCI layer format cannot store a name that starts with '{}'",
                        node.path(), whiteout_prefix);
        }
        if (node.is_deletion()) {
            add_mark(dir + std::string(whiteout_prefix) + node.name());
        } else if (S_ISSOCK(node.status().st_mode)) {
            log::warn("'{}' is a socket, which an archive cannot store", node.path());
        } else if (node.is_directory()) {
            const std::string path = node.name().empty() ? "" : dir + node.name() + "/";
            put(describe(node, path.empty() ? "./" : path));
            if (node.is_opaque()) add_mark(path + std::string(opaque_entry));
            node.for_each_child([&](const Node& child) { add(child, path); });
        } else {
            node.with_path_in_errors([&] { add_file(node, dir + node.name()); });
        }
    }

private:
    void put(const Entry& entry) {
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

    void add_content(const Entry& entry, FdRef file, off_t size) {
        std::vector<Extent> extents;
        for (Extent next; (next = next_extent(file, next.offset + next.size, size)).size > 0;) {
            extents.push_back(next);
        }
        archive_entry_set_size(entry.get(), size);
        if (size > 0 && (extents.empty() || extents[0].size < size)) {
            if (extents.empty()) extents.push_back({size, 0});
            for (const Extent& extent : extents) {
                archive_entry_sparse_add_entry(entry.get(), extent.offset, extent.size);
            }
        }
        put(entry);
        off_t position = 0;
        for (const Extent& extent : extents) {
            pass_hole(position, extent.offset);
            pass_data(file, position, extent.offset + extent.size);
        }
        pass_hole(position, size);
    }

    size_t step(off_t position, off_t end) const {
        return std::min<size_t>(buffer_.size(), end - position);
    }

    void pass_hole(off_t& position, off_t end) {
        while (position < end) position += pass(step(position, end));
    }

    void pass_data(FdRef file, off_t& position, off_t end) {
        while (position < end) {
            const ssize_t count = sys::check(
                ::pread(file.get(), buffer_.data(), step(position, end), position), "read");
            position += pass(count);
            progress_.reach(done_ += count);
        }
    }

    off_t pass(size_t count) {
        const auto taken = static_cast<off_t>(tar_.write({buffer_.data(), count}));
        if (taken == 0) throw SysError(ESTALE, "copy a file that shrinks");
        return taken;
    }

    const IdTranslator& ids_;
    TarWriter& tar_;
    Progress progress_;
    std::uint64_t done_ = 0;
    std::map<std::pair<dev_t, ino_t>, std::string> links_;
    std::vector<char> buffer_ = std::vector<char>(size_t{1} << 20);
};

}  // namespace

void write_archive(const Node& root, const IdTranslator& ids, FdRef output,
                   Compression compression) {
    TarWriter tar(output, compression);
    Exporter(root, ids, tar).add(root, "");
    tar.close();
}

}  // namespace stockade::snapshot
