// mode=learn and the word "log" for `stockade jail`. A jail has no ID by which to ask later, so the
// results go to standard error.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/library/run.hpp"

namespace stockade::oci {

// Prints a draft when the command has exited. `config` must outlive the result, here and below.
std::unique_ptr<library::JailSetup> learn_in_jail(const JailConfig& config,
                                                  std::uint64_t max_journal_bytes);

// Prints each denial as it happens.
std::unique_ptr<library::JailSetup> log_in_jail(const JailConfig& config);

}  // namespace stockade::oci
