// One Landlock policy, compiled for the running kernel. Rulesets stack: all must allow an access.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/sys/landlock.hpp"

namespace stockade::landlock {

struct Inode {
    std::uint64_t device = 0;
    std::uint64_t number = 0;

    auto operator<=>(const Inode&) const = default;
};

struct PathRule {
    enum class Presence {
        required,
        optional,
        device,  // An implied rule: it counts only if the path is a device, or devpts.
        init,    // An implied rule: it counts only if the path leads to the inode in `pinned`.
    };

    bool is_implied() const { return presence == Presence::device || presence == Presence::init; }

    std::string path;
    sys::landlock::Access access = 0;
    Presence presence = Presence::required;
    std::string word;  // As it was written, for messages.
    // Set when the rule is first enforced, which also makes `path` canonical. Later, as in `exec`,
    // the rule is dropped if the path names another inode.
    std::optional<Inode> pinned;
};

struct PortRule {
    std::uint16_t port = 0;
    sys::landlock::Access access = 0;
};

struct Ruleset {
    std::string origin;  // Where the policy was written.
    int kernel_abi = 0;
    sys::landlock::Rights handled;  // If none, the ruleset is only a record of what was dropped.
    sys::landlock::Rights dropped;  // Asked for with best effort, and not in this kernel.
    bool follows_links = true;
    std::vector<PathRule> paths;
    std::vector<PortRule> ports;
};

}  // namespace stockade::landlock
