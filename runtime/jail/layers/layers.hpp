// Every layer, under the file that defines it. Their order is in pipeline.cpp.
#pragma once

#include "runtime/jail/layer.hpp"

namespace stockade::jail::layers {

// namespaces.cpp
extern const Layer undumpable, joined_namespaces, user_namespace, namespaces, cgroups,
    inner_namespaces, clock_offsets, isolation_check;
// identity.cpp
extern const Layer session, keyring, loopback, host_names, sysctls;
// root.cpp
extern const Layer rootfs, enter_root, running_root;
// standalone.cpp
extern const Layer minimal_root, links, self_binds, last_maps, last_user_namespace;
// mounts.cpp
extern const Layer mounts;
// devices.cpp
extern const Layer devices, null_streams, terminal;
// protected_paths.cpp
extern const Layer read_only_paths, masked_paths, root_flags;
// resources.cpp
extern const Layer oom_score, limit_ceilings, resource_limits, cpu_affinity, scheduling,
    personality;
// labels.cpp
extern const Layer apparmor, selinux;
// credentials.cpp
extern const Layer no_new_privs, groups, user, capabilities;
// landlock.cpp
extern const Layer landlock_rules;
// filters.cpp
extern const Layer seccomp_filters;
// program.cpp
extern const Layer environment, descriptors, signals, program;

}  // namespace stockade::jail::layers
