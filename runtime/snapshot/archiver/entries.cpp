#include "runtime/snapshot/archiver/entries.hpp"

#include <archive.h>

#include "runtime/snapshot/tree.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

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

// Why an attribute is left out; empty if it is kept.
std::string_view reason_to_omit(std::string_view name, mode_t type) {
    constexpr std::string_view unfit = "attributes that Linux cannot store";
    // These would change what the overlay shows.
    if (name.starts_with(overlay_prefix) || name.starts_with("trusted.overlay.")) {
        return "attributes of overlayfs";
    }
    if (name.starts_with("user.")) return type == AE_IFREG || type == AE_IFDIR ? "" : unfit;
    if (name == "system.posix_acl_access") return type != AE_IFLNK ? "" : unfit;
    if (name == "system.posix_acl_default") return type == AE_IFDIR ? "" : unfit;
    if (name == "security.capability") return "";
    if (!name.starts_with("security.") && !name.starts_with("trusted.")) return unfit;
    return sys::is_host_root() ? "" : "attributes that only root may set";
}

std::vector<Xattr> xattrs_of(archive_entry* entry, const IdTranslator& ids, Omissions& omissions) {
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
        const std::string twin = percent_encoded(each.first);
        if (twin != each.first) found.erase(twin);
    }
    std::vector<Xattr> xattrs;
    for (const auto& [key, bytes] : found) {
        const std::string_view reason = reason_to_omit(key, archive_entry_filetype(entry));
        if (reason.empty()) {
            xattrs.push_back({key, ids.xattr_to_file(key, bytes)});
        } else {
            omissions.add(std::string(reason), key);
        }
    }
    return xattrs;
}

}  // namespace

Path split_path(const char* written) {
    if (written == nullptr) throw Error("an entry has no name");
    Path path;
    for (const std::string_view part : text::words(written, "/")) {
        if (part == ".") continue;
        if (part == "..") {
            if (path.empty()) throw Error("'..' would lead out of the snapshot");
            path.pop_back();
            continue;
        }
        if (path.size() == max_tree_depth)
            throw Error("deeper than {} directories", max_tree_depth);
        path.emplace_back(part);
    }
    return path;
}

void Omissions::add(const std::string& kind, std::string_view example) {
    Seen& seen = kinds_[kind];
    if (seen.count++ == 0) seen.example = example;
}

void Omissions::warn() const {
    for (const auto& [kind, seen] : kinds_) {
        log::warn("left out {}: '{:.200}'{}", kind, seen.example,
                  seen.count > 1 ? fmt::format(" and {} more", seen.count - 1) : "");
    }
}

Attributes attributes_of(archive_entry* entry, const IdTranslator& ids, Omissions& omissions) {
    const timespec modified{archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    const timespec accessed{archive_entry_atime(entry), archive_entry_atime_nsec(entry)};
    return {.mode = archive_entry_mode(entry),
            .uid = ids.to_file(IdKind::user, archive_entry_uid(entry)),
            .gid = ids.to_file(IdKind::group, archive_entry_gid(entry)),
            .accessed = archive_entry_atime_is_set(entry) != 0 ? accessed : modified,
            .modified = modified,
            .xattrs = xattrs_of(entry, ids, omissions)};
}

}  // namespace stockade::snapshot
