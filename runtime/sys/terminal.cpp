#include "runtime/sys/terminal.hpp"

#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::sys {

Pseudoterminal open_pseudoterminal(FdRef proc, FdRef root) {
    const Fd place = open_in_root(root, "/dev/pts/ptmx", O_PATH | O_NOFOLLOW);
    if (filesystem_type(place) != DEVPTS_SUPER_MAGIC || status_of(place).st_rdev != makedev(5, 2)) {
        throw Error("/dev/pts/ptmx is not the multiplexer of a devpts");
    }
    Fd master = open_at(proc, fmt::format("self/fd/{}", place.get()), O_RDWR);
    int locked = 0;
    check(::ioctl(master.get(), TIOCSPTLCK, &locked), "unlock the terminal");
    // Asking the master for its peer involves no path that the container could swap.
    Fd peer(check(::ioctl(master.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC),
                  "open the terminal"));
    return {std::move(master), std::move(peer)};
}

void set_terminal_size(FdRef terminal, unsigned short rows, unsigned short columns) {
    const winsize size{.ws_row = rows, .ws_col = columns};
    check(::ioctl(terminal.get(), TIOCSWINSZ, &size), "set the terminal's size");
}

void copy_terminal_size(FdRef from, FdRef to) {
    winsize size{};
    if (::ioctl(from.get(), TIOCGWINSZ, &size) == 0 && size.ws_row != 0) {
        set_terminal_size(to, size.ws_row, size.ws_col);
    }
}

void keep_plain_newlines(FdRef terminal) {
    termios mode{};
    check(::tcgetattr(terminal.get(), &mode), "read the terminal's mode");
    mode.c_oflag &= ~tcflag_t{ONLCR};
    check(::tcsetattr(terminal.get(), TCSANOW, &mode), "set the terminal's mode");
}

RawMode::RawMode(FdRef terminal, bool input_only) : terminal_(terminal) {
    check(::tcgetattr(terminal.get(), &saved_), "read the terminal's mode");
    termios raw = saved_;
    ::cfmakeraw(&raw);
    if (input_only) raw.c_oflag = saved_.c_oflag;
    check(::tcsetattr(terminal.get(), TCSANOW, &raw), "put the terminal in raw mode");
}

RawMode::~RawMode() {
    ::tcsetattr(terminal_.get(), TCSADRAIN, &saved_);
}

}  // namespace stockade::sys
