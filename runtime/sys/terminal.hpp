#pragma once

#include <termios.h>

#include "runtime/sys/fd.hpp"

namespace stockade::sys {

struct Pseudoterminal {
    Fd master;
    Fd peer;
};
// A new terminal from the devpts at /dev/pts inside `root`. `proc` is a trusted procfs.
Pseudoterminal open_pseudoterminal(FdRef proc, FdRef root);

void set_terminal_size(FdRef terminal, unsigned short rows, unsigned short columns);
void copy_terminal_size(FdRef from, FdRef to);
// Stops the terminal from writing "\r\n" for "\n".
void keep_plain_newlines(FdRef terminal);

// Keeps a terminal in raw mode until this object is destroyed.
class RawMode {
public:
    // With `input_only` it still processes output, for others that write lines to it.
    explicit RawMode(FdRef terminal, bool input_only = false);
    RawMode(const RawMode&) = delete;
    RawMode& operator=(const RawMode&) = delete;
    ~RawMode();

private:
    FdRef terminal_;
    termios saved_{};
};

}  // namespace stockade::sys
