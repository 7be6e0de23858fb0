#pragma once

#include <linux/filter.h>

#include <string>
#include <vector>

namespace stockade::seccomp {

// A finished program, ready for the kernel.
struct Filter {
    std::string name;  // What it is for, as reports show it.
    std::vector<sock_filter> program;
    unsigned flags = 0;  // SECCOMP_FILTER_FLAG_*; NEW_LISTENER if any rule notifies.
};

}  // namespace stockade::seccomp
