// What container engines must be told to use this install, and whether they have been.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "oci/diagnosis.hpp"

namespace stockade::oci {

inline constexpr std::string_view engine_names[] = {"podman", "containerd", "docker", "cri-o"};

// The text for that engine's configuration file. Throws for a name that is not in engine_names.
std::string engine_setup(std::string_view engine);

// One entry for each engine whose configuration names us, and for Podman if it is installed.
std::vector<Diagnosis> examine_engines();

}  // namespace stockade::oci
