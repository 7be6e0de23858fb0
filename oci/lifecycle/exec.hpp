#pragma once

#include "oci/executor/executor.hpp"

namespace stockade::oci {

// Runs a further process in a container whose config is `spec`. In the foreground it returns
// the program's exit status.
int exec(const Settings& settings, const Container& container, const bundle::Spec& spec,
         const ExecRequest& request);

}  // namespace stockade::oci
