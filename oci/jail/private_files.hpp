#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "runtime/jail/plan.hpp"

namespace stockade::oci {

// Whether every user may read the file, or list and enter the folder.
bool is_public(const struct stat& status);

// The files and folders below `folder` that we can read although not every user can. What is at or
// below a `wanted` path is left out. A private folder above one is replaced by its other entries.
std::vector<std::string> find_private_files(const std::string& folder,
                                            const std::vector<std::string>& wanted);

// Masks the host's `file` wherever a bind of a folder would show it. Warns if the jail could still
// replace it, by renaming a folder.
void mask_secret_file(jail::Root& root, const std::string& file);

}  // namespace stockade::oci
