// Landlock's rules are about inodes, so a path must be known by its canonical name. This needs no
// procfs, which a container may lack.
#pragma once

#include <optional>
#include <string>

#include "runtime/sys/fd.hpp"

namespace stockade::landlock {

// An O_PATH descriptor; empty if the path is missing or leads through a symbolic link.
Fd open_without_links(FdRef root, const std::string& path);

// Follows the symbolic links of `path` inside `root`, as far as /proc if `stop_in_proc`. Only the
// last name may be missing. The result is a name, to be opened with open_without_links.
std::optional<std::string> resolve_links(FdRef root, const std::string& path,
                                         bool stop_in_proc = false);

}  // namespace stockade::landlock
