// Landlock's rules are about inodes, so a path must be known by its canonical name. This needs no
// procfs, which a container may lack.
#pragma once

#include <optional>
#include <string>

#include "runtime/sys/fd.hpp"

namespace stockade::landlock {

// An O_PATH descriptor; empty if the path is missing or leads through a symbolic link.
Fd open_without_links(FdRef root, const std::string& path);

struct Resolution {
    std::string top = "/";      // The process's own root. ".." and absolute links stay below it.
    bool stop_in_proc = false;  // Leaves the part of the path below /proc as it is.
};

// Follows the symbolic links of `path` inside `root`. Only the last name may be missing. The result
// is a name, to be opened with open_without_links.
std::optional<std::string> resolve_links(FdRef root, const std::string& path,
                                         const Resolution& how = {});

}  // namespace stockade::landlock
