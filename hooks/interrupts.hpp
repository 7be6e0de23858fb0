#pragma once

#include <initializer_list>

#include "runtime/sys/fd.hpp"

namespace stockade::hooks {

// SIGINT and SIGTERM while hooks run. A foreground `run` keeps its signals for the program, so
// without this nothing could end a stuck hook. Any other command dies of them, and its hook too.
class Interrupts {
public:
    Interrupts();

    // Readable while one is pending.
    FdRef fd() const { return signals_; }
    // Takes a pending one, and throws "interrupted by SIGNAL".
    void check() const;
    void discard_pending() const;

private:
    Fd signals_;
};

// While the container's process runs hooks, waits until one of `news` is readable or at its end.
// Throws if we are interrupted first.
void await_unless_interrupted(std::initializer_list<FdRef> news);

}  // namespace stockade::hooks
