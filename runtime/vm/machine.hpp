#pragma once

#include <string>
#include <vector>

#include "runtime/vm/kernel.hpp"
#include "runtime/vm/limits.hpp"

namespace stockade::vm {

// Every decision about a VM. The programs and the kernel have been found.
struct Machine {
    Accelerator accelerator = Accelerator::kvm;
    Size size;
    std::string qemu;
    std::string file_server;
    Kernel kernel;
    std::vector<std::string> kernel_parameters;  // Ours follow them, and so take precedence.
    std::string extra_initramfs;
    std::string cache;
    int boot_timeout_ms = 0;
};

}  // namespace stockade::vm
