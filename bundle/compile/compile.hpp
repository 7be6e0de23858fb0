// A valid config becomes a jail plan. The result depends on the arguments alone, and nothing but
// the cache of seccomp filters is read or written.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bundle/compile/host.hpp"
#include "bundle/spec/spec.hpp"
#include "runtime/jail/plan.hpp"

namespace stockade::bundle {

struct Options {
    std::string id;
    std::string bundle_dir;  // Absolute.
    std::string source;      // Names the config in errors.
    bool no_pivot = false;
    bool no_new_keyring = false;
    int preserved_descriptors = 0;
    std::string cache_dir;  // For seccomp filters; empty for none.
    std::vector<jail::CgroupView> cgroups;
    // Warnings would appear in the program's own output, so routine ones are only reported.
    bool shares_stderr = false;
};

// Throws if the config asks for what this host cannot apply.
jail::Plan compile(const Spec& spec, const Host& host, const Options& options);

// The plan for `exec` in a running container. Where `process` leaves out capabilities, limits,
// labels, umask or scheduling, it gets those of the container's first process.
jail::Plan compile_exec(const Spec& spec, const Process& process, const Host& host,
                        const Options& options);

// The host's user who is to own the container's cgroup, if the config asks for delegation: a new
// cgroup namespace with a writable cgroup mount.
std::optional<uid_t> cgroup_owner(const Spec& spec);

}  // namespace stockade::bundle
