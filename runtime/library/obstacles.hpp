// What keeps a jail from its namespaces on this host, found by trying each in a child.
#pragma once

#include <functional>
#include <string>

#include "runtime/jail/plan.hpp"

namespace stockade::library {

// Runs `action` in a child, and returns its error; empty if there was none. The child's log is
// dropped. The caller must have no other thread.
std::string failure_in_child(const std::function<void()>& action);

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
