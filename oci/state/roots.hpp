// Each engine gives the runtime a state folder of its own. Commands that people type search them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "oci/settings.hpp"

namespace stockade::oci {

// The one that --root names. Without that flag, the default one and then each of the engines' usual
// ones that the caller can read.
std::vector<std::string> state_roots(const Settings& settings);

// The ids of our containers under `root`, sorted. containerd keeps runc's in the same folder.
std::vector<std::string> own_containers(const std::string& root);

struct ContainerPlace {
    std::string root;
    std::string id;
};
// `given` is an id, or at least 12 of the 64 digits of an engine's. Throws if it could mean
// several.
std::optional<ContainerPlace> find_container(const Settings& settings, const std::string& given);

}  // namespace stockade::oci
