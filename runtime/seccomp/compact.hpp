#pragma once

#include <linux/filter.h>

#include <cstdint>
#include <span>
#include <vector>

namespace stockade::seccomp {

// A program with the same verdicts that the kernel loads several times faster, which every create
// and exec waits for: a binary search over the runs of call numbers that are treated alike.
// `architectures` are the AUDIT_ARCH_* values that `program` tells apart from all others.
std::vector<sock_filter> compact(std::span<const sock_filter> program,
                                 std::span<const std::uint32_t> architectures);

}  // namespace stockade::seccomp
