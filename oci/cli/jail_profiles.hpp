// `stockade jail --profile NAME`, for the names that the operator config defines.
#pragma once

#include "oci/cli/arguments.hpp"
#include "oci/settings.hpp"

namespace stockade::cli {

// The command line with the flags of each such profile in front, in place of its --profile.
Arguments expand_jail_profiles(const Arguments& arguments, std::span<const Flag> flags,
                               const oci::Settings& settings);

}  // namespace stockade::cli
