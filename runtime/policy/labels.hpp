#pragma once

#include <span>
#include <string>
#include <utility>

namespace stockade::policy {

// What the engine calls a container, for logs and metrics. Each is empty where the engine does not
// say. A workload may have written these annotations, so nothing is decided by them.
struct Labels {
    static Labels from(std::span<const std::pair<std::string, std::string>> annotations);

    std::string name;
    std::string pod;
    std::string pod_namespace;
    std::string image;
};

}  // namespace stockade::policy
