#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "runtime/sys/fd.hpp"
#include "runtime/sys/terminal.hpp"

namespace stockade::jail {

// Stands in for a jailed child of ours: passes on our signals, and connects its terminal to our
// standard streams. Make it before the program starts, so that no signal is lost.
class Foreground {
public:
    Foreground();

    // Takes the master of the child's terminal, if it has one. Ours is raw from now on.
    void attach(Fd terminal);

    // Returns the child's wait status. Meanwhile `serve` is called whenever `other` is readable,
    // and returns the descriptor to watch next.
    int await(pid_t child, FdRef other = {}, const std::function<FdRef()>& serve = {});

private:
    std::optional<int> take_signal(pid_t child);
    void read_input();
    void write_input();
    bool copy_output();

    Fd signals_;
    Fd terminal_;
    FdRef own_terminal_;
    std::optional<sys::RawMode> raw_mode_;
    std::string input_;  // Read from us, and not yet taken by the terminal.
    bool input_ended_ = false;
    bool output_ended_ = false;
};

}  // namespace stockade::jail
