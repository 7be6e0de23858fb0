// What container engines must be told to use this install, and whether they have been.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stockade::oci {

inline constexpr std::string_view engine_names[] = {"podman", "containerd", "docker", "cri-o"};

// The text for that engine's configuration file. Throws for a name that is not in engine_names.
std::string engine_setup(std::string_view engine);

struct EngineFinding {
    std::string engine;
    std::string detail;
    std::string cure;  // Empty if nothing is wrong.
};

// One entry for each engine on this host whose configuration names us.
std::vector<EngineFinding> examine_engines();

}  // namespace stockade::oci
