#pragma once

#include "runtime/sys/fd.hpp"

namespace stockade::sys {

// Makes this single-threaded process run from `view`, another mount of its own program file, as if
// it had executed that. /proc/self/exe then leads there. This takes a fifth of the time of execve.
// Returns false if the kernel or the build does not allow it; the process works either way.
bool switch_executable(FdRef view);

}  // namespace stockade::sys
