#pragma once

#include <string>
#include <vector>

#include "runtime/landlock/ruleset.hpp"

namespace stockade::landlock {

// The rules in the word form, without the implied ones. Rights that no word stands for are spelt
// out, as in "read_file+execute:/usr".
std::vector<std::string> describe(const Ruleset& ruleset);

}  // namespace stockade::landlock
