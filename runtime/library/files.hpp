// The files that a jail may reach: as a new root, or else as Landlock rules on the host's.
#pragma once

#include <stockade/jail.hpp>

#include "runtime/jail/plan.hpp"
#include "runtime/landlock/ruleset.hpp"

namespace stockade::library {

struct ResolvedMount : JailConfig::Mount {
    bool is_device = false;
    // The destination after following the links that it leads through in the jail.
    std::string place;

    bool is_bind() const { return kind == Kind::bind || kind == Kind::readonly_bind; }
};

// The config's mounts and the minimal devices, checked, with canonical paths and parents first.
// With `usual_devices` there are more of those, and /dev/shm. `links` are those of the new root.
std::vector<ResolvedMount> resolve_mounts(const JailConfig& config, bool usual_devices = false,
                                          const std::vector<jail::Link>& links = {});

// `as_root`: the jailed process has uid 0, which owns much of procfs.
jail::Root minimal_root(const std::vector<ResolvedMount>& mounts, bool as_root);

// Adds /dev/pts and the links of /dev, except where one of `mounts` provides them. Returns whether
// the jail has terminals of its own.
bool add_terminals_and_links(jail::Root& root, const std::vector<ResolvedMount>& mounts);

// Makes `ruleset` deny every file that is not below the source of a bind.
void confine_to_sources(landlock::Ruleset& ruleset, const std::vector<ResolvedMount>& mounts);

}  // namespace stockade::library
