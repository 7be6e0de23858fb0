#pragma once

#include "bundle/spec/spec.hpp"
#include "runtime/sys/capabilities.hpp"

namespace stockade::bundle {

// All that compiling needs to know of the machine and the caller.
struct Host {
    bool is_root = false;                         // In the caller's own user namespace.
    sys::CapabilityMask kernel_capabilities = 0;  // What a user namespace can grant.
    sys::CapabilityMask own_capabilities = 0;     // What can be granted without one.
    bool apparmor = false;
    bool selinux = false;
    int own_namespaces = 0;  // The CLONE_NEW* types whose `path` names the caller's own namespace.
};

// Probes only what this config depends on; the other facts stay false.
Host probe_host(const Spec& spec);
// The same for `exec` of `process` in that container.
Host probe_host(const Spec& spec, const Process& process);

}  // namespace stockade::bundle
