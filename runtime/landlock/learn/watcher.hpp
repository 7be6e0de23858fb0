#pragma once

#include "runtime/landlock/learn/journal.hpp"
#include "runtime/seccomp/filter.hpp"

namespace stockade::landlock {

// A filter that stops each watched call until the watcher lets it continue.
seccomp::Filter learning_filter(int kernel_abi);

// Starts a process outside the container that serves that filter's `listener` and writes what it
// sees to the journal. It ends with the last process under the filter.
void start_watcher(FdRef listener, const JournalFile& journal);

}  // namespace stockade::landlock
