#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <map>
#include <memory>

#include "runtime/snapshot/archiver/archive.hpp"
#include "runtime/snapshot/copy.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

// The components of a path below the layer's root.
using Path = std::vector<std::string>;

// What the attributes of directories may take in memory while they wait for the end.
constexpr size_t max_deferred_bytes = size_t{1} << 30;

Path split_path(const char* written) {
    if (written == nullptr) throw Error("an entry has no name");
    Path path;
    for (const std::string_view part : text::words(written, "/")) {
        if (part == "..") throw Error("'..' would lead out of the snapshot");
        if (part == ".") continue;
        if (!path.empty() && path.back().starts_with(whiteout_prefix)) {
            throw Error("a deletion cannot contain files");
        }
        if (path.size() == max_tree_depth) {
            throw Error("deeper than {} directories", max_tree_depth);
        }
        path.emplace_back(part);
    }
    return path;
}

// libarchive writes each attribute twice, and reads one copy without decoding its name.
std::string percent_encoded(std::string_view name) {
    std::string encoded;
    for (const char each : name) {
        const auto byte = static_cast<unsigned char>(each);
        const bool plain = byte > ' ' && byte < 127 && byte != '%' && byte != '=';
        encoded += plain ? std::string(1, each) : fmt::format("%{:02X}", byte);
    }
    return encoded;
}

std::vector<Xattr> xattrs_of(archive_entry* entry, const IdTranslator& ids) {
    std::map<std::string, std::string> found;
    archive_entry_xattr_reset(entry);
    const char* name = nullptr;
    const void* value = nullptr;
    size_t size = 0;
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
        found[name] = size > 0 ? std::string(static_cast<const char*>(value), size) : "";
    }
    found.erase("security.selinux");
    for (const auto& each : found) {
        if (each.first.starts_with(overlay_prefix) || each.first.starts_with("trusted.overlay.")) {
            throw Error("the attribute '{}' is overlayfs's own", each.first);
        }
        const std::string twin = percent_encoded(each.first);
        if (twin != each.first) found.erase(twin);
    }
    std::vector<Xattr> xattrs;
    xattrs.reserve(found.size());
    for (const auto& [key, bytes] : found) xattrs.push_back({key, ids.xattr_to_file(key, bytes)});
    return xattrs;
}

Attributes attributes_of(archive_entry* entry, const IdTranslator& ids) {
    const timespec modified{archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    const timespec accessed{archive_entry_atime(entry), archive_entry_atime_nsec(entry)};
    return {.mode = archive_entry_mode(entry),
            .uid = ids.to_file(IdKind::user, archive_entry_uid(entry)),
            .gid = ids.to_file(IdKind::group, archive_entry_gid(entry)),
            .accessed = archive_entry_atime_is_set(entry) != 0 ? accessed : modified,
            .modified = modified,
            .xattrs = xattrs_of(entry, ids)};
}

class Importer {
public:
    Importer(FdRef input, const IdTranslator& ids, FdRef folder, Budget& budget)
        : ids_(ids),
          budget_(budget),
          progress_("importing", [input] { return sys::status_of(input).st_size; }) {
        make_directory(folder, "fs");
        root_ = sys::open_directory(folder, "fs");
        check(archive_read_support_filter_gzip(tar_.get()));
        check(archive_read_support_filter_zstd(tar_.get()));
        check(archive_read_support_format_tar(tar_.get()));
        check(archive_read_open_fd(tar_.get(), input.get(), size_t{64} << 10));
    }

    void run() {
        while (archive_entry* entry = next_entry()) {
            const char* name = archive_entry_pathname(entry);
            in_context(fmt::format("'{:.200}'", name != nullptr ? name : ""),
                       [&] { add(entry, split_path(name)); });
            report();
        }
        // These come last, since new files would change a directory's time and inherit its ACL.
        for (const auto& each : directories_) {
            in_context(fmt::format("'{:.200}'", text::join(each.first, "/")),
                       [&] { apply(each.second, open(each.first, false)); });
        }
    }

private:
    [[noreturn]] void fail() const {
        const char* message = archive_error_string(tar_.get());
        throw Error("not a sound tar, tar.gz or tar.zst archive: {}",
                    text::lower(message != nullptr ? message : "damaged"));
    }

    void check(int result) const {
        if (result < 0) fail();
    }

    void report() { progress_.reach(archive_filter_bytes(tar_.get(), -1)); }

    archive_entry* next_entry() {
        archive_entry* entry = nullptr;
        const int result = archive_read_next_header(tar_.get(), &entry);
        if (result == ARCHIVE_EOF) {
            // libarchive takes input that ends between two entries for a whole archive.
            if (archive_filter_bytes(tar_.get(), 0) == archive_read_header_position(tar_.get())) {
                throw Error("the archive has no end mark, so it may have been cut short");
            }
            return nullptr;
        }
        // A name that is not text in our locale comes with a warning, and as the bytes we want.
        const char* message = result == ARCHIVE_WARN ? archive_error_string(tar_.get()) : nullptr;
        if (message == nullptr ||
            std::string_view(message).find("can't be converted") == std::string_view::npos) {
            check(result);
        }
        return entry;
    }

    // Makes it as an archive that does not list it implies, unless it exists.
    void make_directory(FdRef dir, const std::string& name) {
        const auto existing = sys::status_at(dir, name);
        if (existing && !is_whiteout(*existing)) return;
        budget_.charge(block_size);
        if (existing) sys::remove_file(dir, name);
        sys::make_directory(dir, name, 0700);
        const Fd made = sys::open_directory(dir, name);
        if (existing) make_opaque(made);
        constexpr timespec now{0, UTIME_NOW};
        apply({S_IFDIR | 0755, ids_.to_file(IdKind::user, 0), ids_.to_file(IdKind::group, 0), now,
               now},
              made);
    }

    // The directory at `path`, reached through directories only.
    Fd open(const Path& path, bool make) {
        Fd dir = sys::open_directory(root_, ".");
        for (const std::string& name : path) {
            if (make) make_directory(dir, name);
            Fd next = sys::open_beneath(dir, name, O_PATH | O_NOFOLLOW, sys::Follow::nothing);
            if (!S_ISDIR(sys::status_of(next).st_mode)) {
                throw Error("its path leads through '{}', which is not a directory", name);
            }
            dir = std::move(next);
        }
        return dir;
    }

    void add(archive_entry* entry, const Path& path) {
        const char* link = archive_entry_hardlink(entry);
        const bool is_directory = link == nullptr && archive_entry_filetype(entry) == AE_IFDIR;
        if (path.empty()) {
            if (!is_directory) throw Error("the root must be a directory");
            defer(path, attributes_of(entry, ids_));
            return;
        }
        // An entry changes only what is in its directory, so the last one's is still good.
        if (Path parent(path.begin(), path.end() - 1); !dir_ || parent != dir_path_) {
            dir_ = open(parent, true);
            dir_path_ = std::move(parent);
        }
        const std::string& name = path.back();
        if (name.starts_with(whiteout_prefix)) {
            add_deletion(name);
            return;
        }
        const auto existing = sys::status_at(dir_, name);
        if (existing && !(is_directory && (S_ISDIR(existing->st_mode) || is_whiteout(*existing)))) {
            remove(path);
        }
        if (link != nullptr) {
            add_hard_link(split_path(link), name);
        } else if (is_directory) {
            make_directory(dir_, name);
            defer(path, attributes_of(entry, ids_));
        } else {
            const Attributes attributes = attributes_of(entry, ids_);
            charge_entry(budget_, attributes);
            apply(attributes, make_file(entry, name));
        }
    }

    void defer(const Path& path, Attributes attributes) {
        size_t xattr_bytes = 0;
        for (const auto& [name, value] : attributes.xattrs) {
            xattr_bytes += name.size() + value.size();
        }
        budget_.charge(xattr_bytes);
        deferred_bytes_ += sizeof attributes + xattr_bytes;
        for (const std::string& part : path) deferred_bytes_ += sizeof(std::string) + part.size();
        if (deferred_bytes_ > max_deferred_bytes) throw Error("too many directories");
        directories_[path] = std::move(attributes);
    }

    // A later entry takes the place of an earlier one.
    void remove(const Path& path) {
        sys::remove_tree(dir_, path.back());
        auto below = directories_.lower_bound(path);
        while (below != directories_.end() && below->first.size() >= path.size() &&
               std::equal(path.begin(), path.end(), below->first.begin())) {
            below = directories_.erase(below);
        }
    }

    // A deletion concerns the layers below, never what this one holds.
    void add_deletion(const std::string& mark) {
        if (mark == opaque_entry) {
            if (dir_path_.empty()) throw Error("a snapshot cannot replace the root directory");
            make_opaque(dir_);
            return;
        }
        const std::string name = mark.substr(whiteout_prefix.size());
        if (name.empty() || name == "." || name == "..") throw Error("it deletes no file");
        const auto existing = sys::status_at(dir_, name);
        if (!existing) {
            budget_.charge(block_size);
            make_whiteout(dir_, name);
        } else if (S_ISDIR(existing->st_mode)) {
            make_opaque(sys::open_directory(dir_, name));
        }
    }

    void add_hard_link(Path target, const std::string& name) {
        if (target.empty()) throw Error("a hard link cannot lead to the root");
        const std::string target_name = std::move(target.back());
        target.pop_back();
        const Fd target_dir = open(target, false);
        const auto status = sys::status_at(target_dir, target_name);
        if (!status || is_whiteout(*status)) {
            throw Error("a hard link to '{}', which the archive does not contain", target_name);
        }
        budget_.charge(block_size);
        sys::check(::linkat(target_dir.get(), target_name.c_str(), dir_.get(), name.c_str(), 0),
                   "link");
    }

    Fd make_file(archive_entry* entry, const std::string& name) {
        const mode_t type = archive_entry_filetype(entry);
        if (type == AE_IFREG) {
            Fd file = sys::open_at(dir_, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
            write_content(file, archive_entry_size(entry));
            return file;
        }
        if (type == AE_IFLNK) {
            const char* target = archive_entry_symlink(entry);
            sys::check(::symlinkat(target != nullptr ? target : "", dir_.get(), name.c_str()),
                       "create");
        } else if (type == AE_IFIFO) {
            sys::check(::mkfifoat(dir_.get(), name.c_str(), 0600), "create");
        } else {
            throw Error("a device cannot be imported");
        }
        return sys::open_at(dir_, name, O_PATH | O_NOFOLLOW);
    }

    void write_content(FdRef file, la_int64_t size) {
        constexpr auto block = static_cast<la_int64_t>(block_size);
        la_int64_t position = 0;
        la_int64_t paid_until = 0;
        bool has_credit = true;  // The entry paid for one block.
        for (;;) {
            const void* bytes = nullptr;
            size_t count = 0;
            la_int64_t offset = 0;
            const int result = archive_read_data_block(tar_.get(), &bytes, &count, &offset);
            if (result == ARCHIVE_EOF) break;
            check(result);
            if (count == 0) continue;
            if (offset < position || offset > size || count > static_cast<size_t>(size - offset)) {
                throw Error("its map of holes is damaged");
            }
            if (offset != position) sys::check(::lseek(file.get(), offset, SEEK_SET), "seek");
            position = offset + static_cast<la_int64_t>(count);
            const la_int64_t first_block = std::max(paid_until, offset / block);
            paid_until = (position - 1) / block + 1;
            budget_.charge((paid_until - first_block - (has_credit ? 1 : 0)) * block_size);
            has_credit = false;
            sys::write_all(file, {static_cast<const char*>(bytes), count}, "its data");
            report();
        }
        if (position < size) sys::check(::ftruncate(file.get(), size), "set the size");
    }

    const IdTranslator& ids_;
    Budget& budget_;
    Progress progress_;
    std::unique_ptr<archive, decltype(&archive_read_free)> tar_{archive_read_new(),
                                                                archive_read_free};
    Fd root_;
    Fd dir_;
    Path dir_path_;
    std::map<Path, Attributes> directories_;
    size_t deferred_bytes_ = 0;
};

}  // namespace

void read_archive(FdRef input, const IdTranslator& ids, FdRef folder, Budget& budget) {
    Importer(input, ids, folder, budget).run();
}

}  // namespace stockade::snapshot
