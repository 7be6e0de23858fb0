#pragma once

#include "oci/state/container.hpp"

namespace stockade::oci {

// Lets a created container execute its program, then unlocks it and runs the poststart hooks.
// A program that cannot be executed leaves the container stopped; a failed hook destroys it.
void start(Container& container);

}  // namespace stockade::oci
