// Settings of the calling thread for which libc has no call, or one that applies to every thread.
#pragma once

#include <linux/filter.h>
#include <sys/types.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "runtime/sys/fd.hpp"

namespace stockade::sys {

struct SchedulingPolicy {
    std::uint32_t policy = 0;
    std::uint64_t flags = 0;
    std::int32_t nice = 0;
    std::uint32_t priority = 0;
    std::uint64_t runtime = 0;
    std::uint64_t deadline = 0;
    std::uint64_t period = 0;
};
void set_scheduling_policy(const SchedulingPolicy& policy);
void set_io_priority(int class_and_level);
void set_memory_policy(int mode, std::span<const std::uint64_t> nodes);
void set_cpu_affinity(std::span<const std::uint64_t> cpus);

// Joins or makes the session keyring `name`. False on a kernel without keyrings.
bool join_session_keyring(const std::string& name);

// Returns the listener, if `flags` ask for one.
Fd load_seccomp_filter(std::span<const sock_filter> program, unsigned flags);

// Returns only on failure, with the errno. A filter can see `cookie` as arguments 3 and 4.
int execute(const char* path, char* const* args, char* const* env,
            const std::array<std::uint64_t, 2>& cookie);

}  // namespace stockade::sys
