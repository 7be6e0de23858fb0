#pragma once

#include "oci/settings.hpp"
#include "oci/state/container.hpp"
#include "runtime/criu/criu.hpp"

namespace stockade::oci {

// Throws unless CRIU could save the container and a restore bring all its layers back.
void require_checkpointable(const Container& container);

// Has CRIU write its images. `while_held` runs once they are written, before any process goes on.
// A lazy dump writes a byte to `status` when its page server is ready.
void dump(const Settings& settings, const Container& container, criu::Options options,
          const std::function<void()>& while_held = {}, Fd status = {});

// Dumps a locked container, and deletes it unless the options leave it running.
void checkpoint(const Settings& settings, Container& container, criu::Options options, Fd status);

}  // namespace stockade::oci
