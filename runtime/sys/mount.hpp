// Mounts by descriptor, so that neither the source nor the target is looked up twice.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/sys/fd.hpp"

namespace stockade::sys {

enum class Depth { single, recursive };

// A detached copy of the mount at `path`, or at `dir` itself if `path` is empty.
Fd clone_tree(FdRef dir, const std::string& path, Depth depth);
// A detached, empty tmpfs without devices or setuid. `mode` is that of its root, in octal.
Fd make_tmpfs(const char* mode);
void attach_tree(FdRef tree, FdRef target);

// Sets and clears MOUNT_ATTR_* bits, and leaves the others as they are.
void set_mount_attributes(FdRef mount, std::uint64_t set, std::uint64_t clear, Depth depth);
// MS_SHARED, MS_SLAVE, MS_PRIVATE or MS_UNBINDABLE, perhaps with MS_REC.
void set_propagation(FdRef mount, unsigned long propagation);
void set_id_mapping(FdRef tree, FdRef user_namespace, Depth depth);

bool is_mount_root(FdRef file);
std::uint64_t mount_id(FdRef file);
// The root of the mount that contains the directory `dir`.
Fd enclosing_mount(FdRef dir);

struct Filesystem {
    std::string source;
    std::string type;
    unsigned long flags = 0;
    std::string data;
};
// Calls mount(2) on `target` by its path in `proc`, and leaves `proc` as the working directory.
// fsconfig is no alternative: it refuses options of over 255 bytes, such as a long lowerdir.
void mount_filesystem(FdRef proc, const Filesystem& filesystem, FdRef target);
// The root of what has been mounted on the directory `target` since that was opened.
Fd open_covering_mount(FdRef target);

// Makes `new_root` the root and the working directory, and unmounts the old root.
void pivot_root(FdRef new_root);

}  // namespace stockade::sys
