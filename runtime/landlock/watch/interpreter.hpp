#pragma once

#include <string>

#include "runtime/sys/fd.hpp"

namespace stockade::landlock {

// The path in a script's "#!" line or in an ELF program's header; empty if there is none. The
// kernel executes that file too, and no system call shows it.
std::string interpreter_of(FdRef program);

}  // namespace stockade::landlock
