#pragma once

#include <string>

#include "oci/cli/command.hpp"

namespace stockade::cli {

// `path` is how the command is typed, as in "stockade snapshot save".
std::string usage_line(const Command& command, const std::string& path);
std::string help_text(const Command& command, const std::string& path);

}  // namespace stockade::cli
