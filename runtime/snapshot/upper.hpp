#pragma once

#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

// Makes the upper directory `path` of the store for an overlay of `lowers`, which are snapshot
// layers, topmost first, and then the image or the host's folder.
//
// overlayfs shows a directory with the attributes that it has in the topmost place. So the new one
// takes those of the root below it. With `has_implied`, it also gets a copy of each directory of
// the image that the snapshot only implies.
void make_upper(const Store& store, const std::string& path, const std::vector<std::string>& lowers,
                const Owners& owners, bool has_implied);

}  // namespace stockade::snapshot
