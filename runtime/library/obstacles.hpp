// Finds out why this host refuses a namespace, by trying each one in a child.
#pragma once

#include <string>

#include "runtime/jail/plan.hpp"

namespace stockade::library {

// Whether we can make the other namespaces only from inside a new user namespace.
bool needs_user_namespace();
// The maps of a user namespace in which we keep our ids.
jail::IdMaps own_id_maps();

// Each is "CAUSE; CURE", or empty where the namespace is available.
struct Obstacles {
    std::string user;
    std::string mount;
    std::string ipc;
    std::string network;
    std::string pid;

    bool operator==(const Obstacles&) const = default;
};
Obstacles find_obstacles();

}  // namespace stockade::library
