#pragma once

#include <string>

namespace stockade::oci {

// The runtime spec's features structure. Its lists come from the tables that decode a config.
std::string features_document();

}  // namespace stockade::oci
