#pragma once

#include <optional>
#include <string>
#include <vector>

namespace stockade::hooks {

struct Hook {
    std::string path;
    std::vector<std::string> args;                // With argv[0]; empty stands for `path` alone.
    std::optional<std::vector<std::string>> env;  // If absent, the stage's default.
    std::optional<int> timeout_seconds;
};

}  // namespace stockade::hooks
