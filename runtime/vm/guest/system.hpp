// The guest's own system around the container: its mounts, modules and network.
#pragma once

#include <sys/types.h>

#include <string>

#include "runtime/sys/fd.hpp"
#include "runtime/vm/network.hpp"

namespace stockade::vm::guest {

// Makes a system of the bare initramfs, mounts the share, and returns the port to the host.
Fd boot();

// Loads a module or an alias, with what it needs. One that the kernel does not have is no error.
void load_module(const std::string& name);

// Moves the guest's interface into the network namespace of `init`, and sets it up there. The
// caller ends up in that namespace.
void configure_network(const GuestNetwork& network, pid_t init);

}  // namespace stockade::vm::guest
