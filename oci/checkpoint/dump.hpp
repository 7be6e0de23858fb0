#pragma once

#include <functional>

#include "oci/diagnosis.hpp"
#include "oci/state/container.hpp"
#include "runtime/criu/criu.hpp"

namespace stockade::oci {

// Whether a dump with these options kills the processes.
bool ends_container(const criu::Options& options);

// Has CRIU write its images, unless a restore could not bring all the container's protections
// back. `while_frozen` runs once they are written, before any process goes on. A lazy dump writes
// a byte to `status` when its page server is ready.
void dump(const Settings& settings, const Container& container, criu::Options options,
          const std::function<void()>& while_frozen = {}, Fd status = {});

// Tries CRIU on this host, for `doctor`.
Diagnosis try_criu(const Settings& settings);

}  // namespace stockade::oci
