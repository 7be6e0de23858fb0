#pragma once

#include <span>
#include <string>
#include <string_view>

#include "hooks/hook.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::hooks {

// What the hooks of one stage have in common.
struct Occasion {
    std::string_view stage;  // As config.json names it.
    std::string state;       // For each hook's standard input.
    std::string directory;   // Where the hooks start. If empty, in our directory.
    std::optional<std::vector<std::string>> default_env;  // If absent, they inherit ours.
    FdRef container;            // A pidfd. If that process ends, the hook is killed.
    bool in_container = false;  // We are the container's process, so no signal interrupts a hook.
};

// Runs the hooks in order. The first that fails or is interrupted throws
// "hooks.STAGE[N] (PATH): CAUSE".
void run(std::span<const Hook> hooks, const Occasion& occasion);

// Runs them all; a failure is only a warning. Only a hook that has started can be interrupted.
void run_regardless(std::span<const Hook> hooks, const Occasion& occasion);

}  // namespace stockade::hooks
