#pragma once

#include "oci/cli/command.hpp"

namespace stockade::cli {

// The flags that come before the command.
std::span<const Flag> global_flags();

void configure_log(const Arguments& globals, bool runc_format);
oci::Settings read_settings(const Arguments& globals, const std::string& program);

}  // namespace stockade::cli
