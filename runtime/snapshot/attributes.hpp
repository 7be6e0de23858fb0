// A file's metadata, and the whiteouts and opaque marks with which overlayfs records deletions.
#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>
#include <vector>

#include "runtime/sys/fd.hpp"

namespace stockade::snapshot {

// We always mount with `userxattr`, so overlayfs keeps its own attributes under this prefix.
inline constexpr std::string_view overlay_prefix = "user.overlay.";
// If a file's own attribute starts with that prefix, it is stored under this one instead.
inline constexpr std::string_view escaped_prefix = "user.overlay.overlay.";

struct Xattr {
    std::string name;
    std::string value;
    bool operator==(const Xattr&) const = default;
};

struct Attributes {
    mode_t mode = 0;  // With the type.
    uid_t uid = 0;
    gid_t gid = 0;
    timespec accessed{};
    timespec modified{};
    std::vector<Xattr> xattrs;
};

// These take O_PATH descriptors too, and act on a symbolic link itself.
// Sorted by name, without the SELinux label, which belongs to the host's policy.
std::vector<Xattr> read_xattrs(FdRef file);
// Empty if it is not set.
std::string read_xattr(FdRef file, const std::string& name);
void write_attributes(const Attributes& attributes, FdRef file);

inline bool is_whiteout(const struct stat& status) {
    return S_ISCHR(status.st_mode) && status.st_rdev == 0;
}
// Records that `name` is deleted.
void make_whiteout(FdRef dir, const std::string& name);
// Records that a directory hides what the lower directories have at its path.
void make_opaque(FdRef dir);

// A directory is implied if an archive had files in it but did not list it. A container then sees
// it with the attributes that it has in the image.
void mark_implied(FdRef dir);
bool is_marked_implied(FdRef dir);

// A part of a file that is not a hole.
struct Extent {
    off_t offset = 0;
    off_t size = 0;
};
// The first extent at or after `from`, in a file of `file_size` bytes. Its size is 0 if there is
// none.
Extent next_extent(FdRef file, off_t from, off_t file_size);

}  // namespace stockade::snapshot
