#include "oci/executor/vm/streams.hpp"

#include <sys/ioctl.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::oci::in_vm {

vm::Streams streams_of(const std::optional<bundle::Process>& process) {
    if (process && process->terminal) return vm::Streams::terminal;
    return sys::same_file(sys::status_of(FdRef(STDOUT_FILENO)),
                          sys::status_of(FdRef(STDERR_FILENO)))
               ? vm::Streams::merged_output
               : vm::Streams::separate;
}

sys::Pseudoterminal open_terminal(const std::optional<bundle::Process>& process) {
    if (!process || !process->terminal) return {};
    Fd master = sys::open_at(FdRef::cwd(), "/dev/ptmx", O_RDWR | O_NOCTTY);
    int locked = 0;
    sys::check(::ioctl(master.get(), TIOCSPTLCK, &locked), "unlock the terminal");
    constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK;
    Fd peer(sys::check(::ioctl(master.get(), TIOCGPTPEER, flags), "open the terminal"));
    termios mode{};
    sys::check(::tcgetattr(peer.get(), &mode), "read the terminal's mode");
    ::cfmakeraw(&mode);
    sys::check(::tcsetattr(peer.get(), TCSANOW, &mode), "put the terminal in raw mode");
    if (const auto& size = process->console_size)
        sys::set_terminal_size(peer, size->height, size->width);
    return {std::move(master), std::move(peer)};
}

std::optional<bundle::ConsoleSize> size_of(FdRef terminal) {
    winsize size{};
    if (::ioctl(terminal.get(), TIOCGWINSZ, &size) < 0 || size.ws_row == 0) return std::nullopt;
    return bundle::ConsoleSize{size.ws_row, size.ws_col};
}

}  // namespace stockade::oci::in_vm
