#pragma once

#include "oci/extensions/extension.hpp"

namespace stockade::oci {

// Lets a created container execute its program, then unlocks it and runs the poststart hooks.
// A program that cannot be executed leaves the container stopped; a failed hook destroys it.
// With `watches_interrupts`, a blocked SIGINT or SIGTERM ends the wait for startContainer hooks.
void start(Container& container, bool watches_interrupts = false);

// Call it before start(). Null if the program has no way to say that it is ready.
std::unique_ptr<Readiness> listen_for_readiness(const Container& container);
// Waits until the program is ready or has ended.
void await_readiness(const Container& container, Readiness& readiness);

}  // namespace stockade::oci
