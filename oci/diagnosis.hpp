// One row of `stockade doctor`.
#pragma once

#include <string>

#include "oci/settings.hpp"

namespace stockade::oci {

struct Diagnosis {
    enum class State {
        ok,
        missing,  // Only a feature that must be asked for is lost.
        broken,   // Ordinary containers or jails suffer.
    };

    static Diagnosis ok(std::string detail) { return {.detail = std::move(detail)}; }
    static Diagnosis missing(std::string detail, std::string cure) {
        return {{}, State::missing, std::move(detail), std::move(cure)};
    }
    static Diagnosis broken(std::string detail, std::string cure) {
        return {{}, State::broken, std::move(detail), std::move(cure)};
    }

    std::string name;
    State state = State::ok;
    std::string detail;
    std::string cure;
};

// Tries one thing on this host, as the calling user.
struct Check {
    const char* name = nullptr;
    Diagnosis (*run)(const Settings&) = nullptr;
    const char* cure_for_error = "";  // If `run` throws.
};

}  // namespace stockade::oci
