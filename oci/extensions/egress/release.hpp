// Takes a container out of its network namespace's policy. The last one removes the proxy and the
// firewall.
#pragma once

#include "oci/extensions/egress/records.hpp"
#include "oci/state/container.hpp"

namespace stockade::oci {

// Once the container's processes have ended, however far create got. A step that fails is a
// warning, and the other steps still run.
void release_egress(const Container& container);

// Stops the proxy and removes its cgroup, with a warning for what is left.
void remove_proxy(const GuardedNetns& guard);

}  // namespace stockade::oci
