// One line of a container's Landlock log.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/policy/labels.hpp"

namespace stockade::landlock {

struct Denial {
    static Denial decode(std::string_view line, const std::string& source);
    std::string encode() const;

    // The path, or "port N".
    std::string object() const;

    std::string time;
    std::string container;
    policy::Labels labels;
    std::string program;
    std::string origin;  // Of the policy that denied it.
    std::vector<std::string> rights;
    std::string path;
    std::optional<std::uint16_t> port;
    std::string word;  // It would allow the access. Empty if only the JSON form can.
    // Not empty if this is no denial, but says why some are missing from the log.
    std::string gap;
};

}  // namespace stockade::landlock
