// The layers that are in force for a container. The kernel is asked wherever it can tell.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "oci/state/container.hpp"

namespace stockade::oci {

struct InspectedLayer {
    std::string name;
    bool in_force = false;
    std::string detail;  // For people.
    // For programs: writes more members of the layer's JSON object.
    std::function<void(json::Writer&)> facts;
};

struct Inspection {
    Status status = Status::stopped;
    pid_t pid = 0;
    std::vector<InspectedLayer> layers;
    std::vector<std::string> notes;  // What create changed or left out.
};

Inspection inspect(const Container& container);

}  // namespace stockade::oci
