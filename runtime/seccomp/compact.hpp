#pragma once

#include <linux/filter.h>

#include <cstdint>
#include <span>
#include <vector>

namespace stockade::seccomp {

// Returns an equivalent program that is a binary search over ranges of call numbers. The kernel
// loads it several times faster, which speeds up every create and exec. `architectures` are the
// AUDIT_ARCH_* values that `program` tests for.
std::vector<sock_filter> compact(std::span<const sock_filter> program,
                                 std::span<const std::uint32_t> architectures);

}  // namespace stockade::seccomp
