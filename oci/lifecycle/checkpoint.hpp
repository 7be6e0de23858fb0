#pragma once

#include "oci/settings.hpp"
#include "oci/state/container.hpp"
#include "runtime/criu/criu.hpp"

namespace stockade::oci {

// Dumps a locked container, and deletes it unless the options leave it running.
void checkpoint(const Settings& settings, Container& container, criu::Options options, Fd status);

}  // namespace stockade::oci
