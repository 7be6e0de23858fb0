#pragma once

#include <cstdint>
#include <vector>

#include "runtime/sys/error.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/thread.hpp"

namespace stockade::oci {

// An engine that is pinned to a few CPUs must not pin its containers, for which the cpuset alone
// decides. No protection depends on it, so a refusal is no failure.
inline void reset_cpu_affinity() {
    constexpr size_t most_cpus = 8192;
    try {
        sys::set_cpu_affinity(std::vector<std::uint64_t>(most_cpus / 64, UINT64_MAX));
    } catch (const SysError& error) {
        log::debug("{}", error.what());
    }
}

}  // namespace stockade::oci
