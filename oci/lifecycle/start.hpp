#pragma once

#include "oci/state/container.hpp"

namespace stockade::oci {

// Lets a created container execute its program, then unlocks it and runs the poststart hooks.
// A program that cannot be executed leaves the container stopped; a failed hook destroys it.
// With `watches_interrupts`, a blocked SIGINT or SIGTERM ends the wait for startContainer hooks.
void start(Container& container, bool watches_interrupts = false);

}  // namespace stockade::oci
