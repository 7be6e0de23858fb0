#pragma once

#include <span>

#include "runtime/sys/fd.hpp"

struct bpf_insn;

namespace stockade::sys {

// Makes `program` check every use of a device in a v2 cgroup and below, for as long as the
// cgroup exists. Other programs, attached earlier or later, can only deny more.
void attach_device_filter(FdRef cgroup, std::span<const bpf_insn> program);

}  // namespace stockade::sys
