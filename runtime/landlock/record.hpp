// What a container keeps of its Landlock policies, for `exec` and `inspect`.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/landlock/ruleset.hpp"

namespace stockade::landlock {

std::string encode_rulesets(std::span<const Ruleset> rulesets);
std::vector<Ruleset> decode_rulesets(std::string_view text, const std::string& source);

}  // namespace stockade::landlock
