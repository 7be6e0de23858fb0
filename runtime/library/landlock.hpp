#pragma once

#include "runtime/library/compile.hpp"
#include "runtime/library/files.hpp"

namespace stockade::library {

// Names the config's own policies in messages, and in their rulesets.
inline constexpr const char* policy_origin = "the jail's policy";

// Adds the config's own Landlock policies to a plan whose root is decided, and to its report.
void add_policies(Compiled& compiled, const JailConfig& config,
                  const std::vector<ResolvedMount>& mounts);

}  // namespace stockade::library
