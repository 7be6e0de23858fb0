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

// Reports, in order of their paths, the changes that lead from `before` to `after`. Without
// `before` they lead from the image.
void compare(const Node* before, const Node& after,
             const std::function<void(Change, const Node&)>& report);

}  // namespace stockade::snapshot
