#pragma once

#include <map>
#include <span>
#include <string>

#include "runtime/landlock/learn/journal.hpp"
#include "runtime/sys/landlock.hpp"

namespace stockade::landlock {

using Grants = std::map<std::string, sys::landlock::Access>;

// Merges `uses` into a few path rules that cover them all, each with the rights of one word. A rule
// is kept only if it adds to the rules above it, and it includes their rights.
Grants fold(std::span<const Use> uses);

}  // namespace stockade::landlock
