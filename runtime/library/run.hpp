#pragma once

#include <stockade/jail.hpp>

#include "runtime/sys/fd.hpp"

namespace stockade::library {

// Runs a program in a jail, passes our signals on, and returns its exit code. The report is
// written to `report_file`, if there is one, before the program starts.
int run_jailed(const JailConfig& config, const std::vector<std::string>& args, FdRef report_file);

}  // namespace stockade::library
