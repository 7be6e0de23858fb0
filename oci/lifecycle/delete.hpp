#pragma once

#include "oci/settings.hpp"
#include "oci/state/container.hpp"

namespace stockade::oci {

// Deletes a stopped or created container. With `force` it deletes any, however far its creation
// or an earlier deletion got, and an unknown id is no error.
void delete_container(const Settings& settings, const std::string& id, bool force);

// Kills a locked container, undoes all that create did, and runs the poststop hooks.
void destroy(Container& container);

// The same for a container that we had unlocked, so another command may have deleted it.
void destroy_if_present(Container& container);

}  // namespace stockade::oci
