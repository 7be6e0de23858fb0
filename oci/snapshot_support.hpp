// What inspect and doctor say about snapshots and CRIU.
#pragma once

#include "oci/doctor.hpp"
#include "oci/inspect.hpp"

namespace stockade::oci {

InspectedLayer inspect_snapshot(const Container& container);

// Mounts an overlay in the store, as a container would.
Diagnosis try_snapshots(const Settings& settings);
Diagnosis try_criu(const Settings& settings);

}  // namespace stockade::oci
