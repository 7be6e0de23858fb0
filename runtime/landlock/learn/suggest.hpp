#pragma once

#include <string>
#include <vector>

#include "runtime/landlock/learn/journal.hpp"

namespace stockade::landlock {

struct Suggestion {
    std::string policy;  // Words, or JSON if words cannot express it.
    std::vector<std::string> warnings;
};

// A short policy that allows all that the journal shows, on the kernel that it was written on.
Suggestion suggest(const Journal& journal);

}  // namespace stockade::landlock
