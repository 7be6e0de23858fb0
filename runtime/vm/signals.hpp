// What both kinds of stand-in do with the signals and the terminal that the engine gives them.
#pragma once

#include <optional>

#include "runtime/sys/fd.hpp"
#include "runtime/vm/frame.hpp"

namespace stockade::vm {

// Blocks every signal, and returns a descriptor to read them from. PID 1 gets blocked ones too.
Fd watch_all_signals();

class SignalSource {
public:
    // `terminal`, if given, becomes our controlling terminal and replaces our standard streams.
    explicit SignalSource(Fd terminal);

    FdRef fd() const { return signals_; }
    bool has_terminal() const { return static_cast<bool>(terminal_); }

    // Reads one signal, and returns the frame that passes it on. Nothing for one that is about us.
    std::optional<Frame> take() const;
    // Nothing without a terminal, or while it has no size.
    std::optional<Frame> terminal_size() const;

private:
    Fd signals_;
    Fd terminal_;
};

}  // namespace stockade::vm
