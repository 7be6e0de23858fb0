// Paths that we do not trust. The kernel resolves each one inside an open directory, and
// callers then use the descriptor, never the string.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::sys {

// What a look-up may pass through. procfs's magic links are never followed.
enum class Follow {
    links_and_mounts,
    mounts,   // no symbolic link
    links,    // no mount point
    nothing,  // neither
};

// Resolves `path` as if `root` were "/": absolute links and ".." stay inside.
Fd open_in_root(FdRef root, const std::string& path, int flags,
                Follow follow = Follow::links_and_mounts, mode_t mode = 0);
// The same, but empty if there is no such file.
Fd find_in_root(FdRef root, const std::string& path, int flags,
                Follow follow = Follow::links_and_mounts);

// Resolves a relative `path`, and fails with EXDEV where a link or ".." would leave `dir`.
Fd open_beneath(FdRef dir, const std::string& path, int flags,
                Follow follow = Follow::links_and_mounts, mode_t mode = 0);

// An O_PATH descriptor of `path` inside `root`, made with its parents if it is missing. For a
// dangling link, its target is made inside the root.
Fd make_directories_in_root(FdRef root, const std::string& path, mode_t mode = 0755);
Fd make_file_in_root(FdRef root, const std::string& path);

// Opens a regular file inside `root` for reading. Empty if it is missing or of another type,
// since opening a FIFO blocks and opening a device has side effects.
Fd open_regular_in_root(FdRef root, const std::string& path);

// "/proc/self/fd/N", for calls that take no descriptor.
std::string descriptor_path(FdRef file);

// These work on the text alone, and never touch the filesystem.
std::string join_path(std::string_view dir, std::string_view name);
std::string parent_of(std::string_view path);
std::string base_name(std::string_view path);
// An absolute path without ".", ".." or repeated slashes. A relative one starts from "/".
std::string clean_path(std::string_view path);
// Whether the clean path `path` is `dir` or lies below it.
bool is_within(std::string_view path, std::string_view dir);

}  // namespace stockade::sys
