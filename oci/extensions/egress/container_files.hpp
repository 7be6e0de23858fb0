#pragma once

#include "runtime/egress/trust.hpp"

namespace stockade::oci {

// Reads a file of a root that is not mounted yet: from a bind mount that covers the path, or else
// from the image and its snapshot. Nothing if there is no such regular file.
std::optional<egress::ContainerFile> read_in_root(const jail::Root& root, const std::string& path);

// The resolv.conf that the engine mounts; empty if it mounts none. An image's own is never used,
// since it could lead allowed names anywhere.
std::string mounted_resolv_conf(const jail::Root& root);

}  // namespace stockade::oci
