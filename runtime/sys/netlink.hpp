#pragma once

#include <string>

#include "runtime/sys/fd.hpp"

namespace stockade::sys {

// In the caller's network namespace.
void bring_up_loopback();

// Moves an interface into the network namespace `target` as `new_name`, with its permanent
// global addresses, and brings it up.
void move_interface(const std::string& name, FdRef target, const std::string& new_name);

}  // namespace stockade::sys
