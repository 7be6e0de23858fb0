// The size of a VM, and how the container's limits are divided between the guest and the host.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/cgroup/resources.hpp"
#include "runtime/vm/settings.hpp"

namespace stockade::vm {

struct Size {
    unsigned cpus = 1;
    std::uint64_t memory = 0;  // The guest's RAM, in bytes.
};

// The emulator's cache of translated code. A boot is no quicker with a larger one.
inline constexpr std::uint64_t translation_cache_mib = 24;

// Whether `resources` sets or lifts the memory limit, and the limit, in either of its two fields.
bool changes_memory_limit(const cgroup::Resources& resources);
std::optional<std::uint64_t> memory_limit_of(const cgroup::Resources& resources);

// What is asked for, and otherwise what lets the container use its limits. Throws if the memory
// that is asked for would be a way around the limit.
Size choose_size(const Policy& asked, const cgroup::Resources& resources);

// The limits on the container's memory and processes, which only the guest can enforce.
cgroup::Resources guest_limits(const cgroup::Resources& resources);
// The others, with room for the helpers' threads. `memory` is left for the caller to set.
cgroup::Resources host_limits(cgroup::Resources resources, const Size& size);
// What the guest and the helpers need together.
std::int64_t host_memory_limit(const Size& size, Accelerator accelerator);

}  // namespace stockade::vm
