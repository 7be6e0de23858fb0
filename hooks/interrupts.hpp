#pragma once

#include <initializer_list>

#include "runtime/sys/fd.hpp"

namespace stockade::hooks {

// Watches for SIGINT and SIGTERM while hooks run. A foreground `run` blocks signals to forward them
// to the program, so without this nothing could end a stuck hook. Any other command is killed by
// these signals, and its hook with it.
class Interrupts {
public:
    Interrupts();

    // Readable while one is pending.
    FdRef fd() const { return signals_; }
    // If one is pending, consumes it and throws "interrupted by SIGNAL".
    void check() const;
    void discard_pending() const;

private:
    Fd signals_;
};

// Waits until one of `files` is readable or closed, while the container's process runs hooks.
// Throws if we are interrupted first.
void await_unless_interrupted(std::initializer_list<FdRef> files);

}  // namespace stockade::hooks
