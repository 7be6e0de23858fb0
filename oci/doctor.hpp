// Tries each layer on this host, as the calling user.
#pragma once

#include <string>
#include <vector>

#include "oci/settings.hpp"

namespace stockade::oci {

struct Diagnosis {
    enum class State {
        ok,
        missing,  // Only a feature that must be asked for is lost.
        broken,   // Ordinary containers or jails suffer.
    };

    std::string name;
    State state = State::ok;
    std::string detail;
    std::string cure;
};

std::vector<Diagnosis> diagnose(const Settings& settings);

}  // namespace stockade::oci
