// The files that a jail may reach: as a new root, or else as Landlock rules on the host's.
#pragma once

#include <stockade/jail.hpp>

#include "runtime/jail/plan.hpp"
#include "runtime/landlock/ruleset.hpp"

namespace stockade::library {

struct ResolvedMount : JailConfig::Mount {
    bool is_device = false;

    bool is_bind() const { return kind == Kind::bind || kind == Kind::readonly_bind; }
};

// The config's mounts and the default ones, checked, with canonical paths and parents first.
std::vector<ResolvedMount> resolve_mounts(const JailConfig& config);

// `as_root`: the jailed process has uid 0, which owns much of procfs.
jail::Root minimal_root(const std::vector<ResolvedMount>& mounts, bool as_root);

// Makes `ruleset` deny every file that is not below the source of a bind.
void confine_to_sources(landlock::Ruleset& ruleset, const std::vector<ResolvedMount>& mounts);

}  // namespace stockade::library
