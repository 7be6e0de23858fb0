// The guest's own system around the container: its mounts, modules and network.
#pragma once

#include <sys/types.h>

#include <string>

#include "runtime/sys/fd.hpp"
#include "runtime/sys/id_maps.hpp"
#include "runtime/vm/network.hpp"

namespace stockade::vm::guest {

// Makes a system of the bare initramfs, mounts the share, and returns the port to the host.
Fd boot();

// Loads a module or an alias, with what it needs. One that the kernel does not have is no error.
void load_module(const std::string& name);

// From now on the host takes back the memory that the guest frees.
void report_free_pages();

// Makes the namespace at `user_namespace`, which has the same maps as the container's on the host.
void mirror_user_namespace(const sys::IdMaps& maps);
// A container in a user namespace cannot make a device node, and binds this one instead.
void provide_device(mode_t mode, dev_t number);

// Moves the guest's interface into the network namespace of `init`, and sets it up there. The
// caller ends up in that namespace.
void configure_network(const GuestNetwork& network, pid_t init);

}  // namespace stockade::vm::guest
