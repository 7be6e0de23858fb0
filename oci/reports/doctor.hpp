// Tries each layer on this host, as the calling user.
#pragma once

#include <vector>

#include "oci/diagnosis.hpp"

namespace stockade::oci {

std::vector<Diagnosis> diagnose(const Settings& settings);

}  // namespace stockade::oci
