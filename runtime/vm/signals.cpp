#include "runtime/vm/signals.hpp"

#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <csignal>

#include "runtime/sys/error.hpp"

namespace stockade::vm {

Fd watch_all_signals() {
    sigset_t all;
    ::sigfillset(&all);
    sys::check(::sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
    return Fd(sys::check(::signalfd(-1, &all, SFD_CLOEXEC), "watch signals"));
}

SignalSource::SignalSource(Fd terminal)
    : signals_(watch_all_signals()), terminal_(std::move(terminal)) {
    sys::check(::setsid(), "start a session");
    if (!terminal_) return;
    sys::check(::ioctl(terminal_.get(), TIOCSCTTY, 0), "take the terminal");
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
        sys::check(::dup2(terminal_.get(), fd), "attach the terminal");
    }
}

std::optional<Frame> SignalSource::take() const {
    signalfd_siginfo received{};
    sys::check(sys::retry([&] { return ::read(signals_.get(), &received, sizeof received); }),
               "read a signal");
    const std::uint32_t number = received.ssi_signo;
    if (number == SIGWINCH && terminal_) return terminal_size();
    const bool from_child = number == SIGCHLD && received.ssi_code > 0;
    // The kernel names us as the sender of a SIGPIPE or SIGXFSZ for a write of ours.
    if (from_child || received.ssi_pid == static_cast<std::uint32_t>(::getpid())) {
        return std::nullopt;
    }
    return Frame{.kind = Frame::Kind::signal, .value = number};
}

std::optional<Frame> SignalSource::terminal_size() const {
    winsize size{};
    if (!terminal_ || ::ioctl(terminal_.get(), TIOCGWINSZ, &size) < 0 || size.ws_row == 0) {
        return std::nullopt;
    }
    return Frame{.kind = Frame::Kind::resize,
                 .value = std::uint32_t{size.ws_row} << 16 | size.ws_col};
}

}  // namespace stockade::vm
