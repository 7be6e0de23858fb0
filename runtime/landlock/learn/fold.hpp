#pragma once

#include <map>
#include <span>
#include <string>

#include "runtime/landlock/learn/journal.hpp"
#include "runtime/sys/landlock.hpp"

namespace stockade::landlock {

using Grants = std::map<std::string, sys::landlock::Access>;

// Few path rules that cover `uses`, each with the rights of one word. None repeats what a rule
// above it gives, and none seems to take that away.
Grants fold(std::span<const Use> uses);

}  // namespace stockade::landlock
