// Puts the overlays of a container's writes into a jail's plan.
#pragma once

#include "runtime/jail/plan.hpp"
#include "runtime/snapshot/policy.hpp"
#include "runtime/snapshot/work.hpp"

namespace stockade::oci {

// The mount that is visible at `path`. Throws unless it is a bind that can become a volume.
jail::Mount& volume_mount(jail::Root& root, const std::string& path);

// For snapshot::attach().
std::vector<snapshot::Volume> volumes_of(const snapshot::Policy& policy);
snapshot::FindSource source_finder(jail::Root& root);

jail::Overlay overlay_of(const snapshot::OverlayFolders& folders, const std::string& selinux_label,
                         bool is_volatile);
void add_volume_overlays(jail::Root& root, const snapshot::Attached& attached,
                         const std::string& selinux_label, bool is_volatile);

}  // namespace stockade::oci
