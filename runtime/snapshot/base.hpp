// The root filesystem that the engine gave a container.
#pragma once

#include <string>

#include "runtime/snapshot/records.hpp"
#include "runtime/snapshot/tree.hpp"

namespace stockade::snapshot {

struct Base {
    std::string rootfs;
    std::string upper;  // The engine's upperdir, if the rootfs is an overlay that has one.
    bool user_xattrs = false;
    // Equal for two containers of one image, as far as the mount shows it. Empty if it does not.
    std::string hint;

    static Base at(const std::string& rootfs);

    // The directory that the engine removes when it removes the container.
    const std::string& anchor_path() const { return upper.empty() ? rootfs : upper; }
    // What the container wrote to the engine's overlay. `upper` must not be empty.
    Node changes() const;
};

// Whether `layer` is known to have been made on another image than a container's. `image` is the
// name that the engine gave, and may be empty.
bool is_other_image(const Layer& layer, const std::string& image, const Base& base);

}  // namespace stockade::snapshot
