#pragma once

#include <set>
#include <span>
#include <string>

#include "runtime/landlock/learn/fold.hpp"

namespace stockade::landlock {

// Widens `grants` until they allow every move among `uses` and fit in one policy. Returns the
// directories whose rules had to be merged to fit.
std::set<std::string> make_replayable(Grants& grants, std::span<const Use> uses);

}  // namespace stockade::landlock
