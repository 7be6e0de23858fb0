// What container engines must be told to use this install, and whether they have been.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "oci/diagnosis.hpp"

namespace stockade::oci {

// The text for that engine's configuration file. What the text cannot say is logged as a warning.
// Throws for an unknown name.
std::string engine_setup(std::string_view engine);

// Rows for each engine whose configuration names us, and for Podman if it is installed.
std::vector<Diagnosis> examine_engines();

}  // namespace stockade::oci
