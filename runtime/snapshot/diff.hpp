#pragma once

#include <functional>

#include "runtime/snapshot/tree.hpp"

namespace stockade::snapshot {

// The store does not contain the image, so it cannot tell a new file from a changed one.
enum class Change {
    written,  // Made or changed.
    deleted,
    replaced,  // A directory that now hides whatever the image has there.
    reverted,  // No longer changed: it is as in the image, or absent with it.
};
std::string_view name_of(Change change);

// Whether two files of one type have the same bytes, link target or device number.
bool same_content(const Node& one, const Node& other);
// The same, and also the same attributes. The entries and times of directories are not compared.
bool same_file_state(const Node& one, const Node& other);

// Reports, in order of their paths, the changes that lead from `before` to `after`. Without
// `before` they lead from the image.
void compare(const Node* before, const Node& after,
             const std::function<void(Change, const Node&)>& report);

// The same for the root filesystem, and then for each volume.
void compare(const Trees* before, const Trees& after,
             const std::function<void(Change, const Node&)>& report);

}  // namespace stockade::snapshot
