#pragma once

#include <memory>

#include "oci/settings.hpp"
#include "runtime/library/run.hpp"

namespace stockade::oci {

// `stockade jail --snapshot WORDS`. A jail has no root filesystem of its own and is never started
// again, so only its volumes count, and what is not saved on exit is discarded.
std::unique_ptr<library::JailSetup> plan_jail_volumes(const Settings& settings,
                                                      const std::string& words, JailConfig& config);

}  // namespace stockade::oci
