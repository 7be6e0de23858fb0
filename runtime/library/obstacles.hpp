// What keeps a jail from its namespaces on this host, found by trying each in a child.
#pragma once

#include <string>

#include "runtime/jail/plan.hpp"
#include "runtime/sys/child_task.hpp"

namespace stockade::library {

using sys::failure_in_child;

// Whether we can make the other namespaces only from inside a new user namespace.
bool needs_user_namespace();
// Those of a user namespace in which we keep our ids.
jail::IdMaps own_id_maps();

// Each is "CAUSE; CURE", or empty where the namespace can be had.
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
