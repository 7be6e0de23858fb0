// The layers that are in force for a container. The kernel is asked wherever it can tell.
#pragma once

#include <string>
#include <vector>

#include "oci/extensions/extension.hpp"

namespace stockade::oci {

struct Inspection {
    Status status = Status::stopped;
    pid_t pid = 0;
    std::vector<InspectedLayer> layers;
    std::vector<std::string> notes;  // What create changed or left out.
};

Inspection inspect(const Container& container);
// Without the rows that a VM's guest reports, which may be false or slow to come.
Inspection inspect_on_host(const Container& container);

}  // namespace stockade::oci
