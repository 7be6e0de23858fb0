// The rules that a decoded config must keep on any host.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "bundle/spec/spec.hpp"

namespace stockade::bundle {

// These throw the first problem as "SOURCE: PATH: CAUSE".
void require_valid(const Spec& spec, const std::string& source);
void require_valid(const Process& process, const std::string& source);

struct Review {
    Spec spec;  // Only of use if there is no problem.
    std::vector<std::string> problems;
    std::vector<std::string> unknown_keys;
};
// Decodes and validates without stopping at a problem. Only a syntax error throws.
Review review_config(std::string_view text, const std::string& source);

}  // namespace stockade::bundle
