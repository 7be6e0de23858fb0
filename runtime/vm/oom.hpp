// Engines learn of an OOM kill from the host's cgroup alone. So when one has ended the container
// in the guest, the stand-in causes another there.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "runtime/cgroup/location.hpp"

namespace stockade::vm {

// Whether allocating twice `limit` in this cgroup is sure to cause an OOM kill in it: the kernel
// has that limit, and no more swap than that is to be had. `host_swap` is the host's total.
bool can_exhaust(const cgroup::Directory& memory_cgroup, std::uint64_t limit,
                 std::uint64_t host_swap);

// Allocates up to twice `limit`, until the kernel kills QEMU or the caller. The guest has filled
// its memory, so that usually takes little.
void exhaust_memory(std::uint64_t limit, pid_t qemu);

}  // namespace stockade::vm
