// All that can be found wrong with a bundle on this host, without making anything.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "oci/settings.hpp"
#include "runtime/jail/plan.hpp"

namespace stockade::oci {

struct Findings {
    std::vector<std::string> problems;
    std::vector<std::string> warnings;
    std::optional<jail::Plan> plan;  // If the config is good enough to have one.
};

// `source` is the config file, which lies in its bundle.
Findings validate(const Settings& settings, const std::string& source);

}  // namespace stockade::oci
