#include "runtime/jail/foreground.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/sys/error.hpp"

namespace stockade::jail {
namespace {

// What a reader no longer wants is dropped, and the program goes on.
void write_output(std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t count = ::write(STDOUT_FILENO, bytes.data(), bytes.size());
        if (count >= 0) {
            bytes.remove_prefix(count);
            continue;
        }
        if (errno != EAGAIN && errno != EINTR) return;
        pollfd watch{STDOUT_FILENO, POLLOUT, 0};
        ::poll(&watch, 1, -1);
    }
}

// Reaps the orphans that have come to us too.
std::optional<int> reap_children(pid_t child) {
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) != 0;) {
        if (sys::check(ended, "wait for process {}", child) == child) return status;
    }
    return std::nullopt;
}

}  // namespace

// The signals stay blocked afterwards, so that a late one cannot cut the clean-up short.
Foreground::Foreground() {
    sigset_t all;
    ::sigfillset(&all);
    sys::check(::sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
    signals_ = Fd(sys::check(::signalfd(-1, &all, SFD_CLOEXEC), "watch signals"));
}

void Foreground::attach(Fd terminal) {
    terminal_ = std::move(terminal);
    if (!terminal_) return;
    sys::check(::fcntl(terminal_.get(), F_SETFL, O_NONBLOCK), "set up the terminal");
    for (const int fd : {STDERR_FILENO, STDOUT_FILENO, STDIN_FILENO}) {
        if (::isatty(fd) == 1) own_terminal_ = FdRef(fd);
    }
    if (own_terminal_) sys::copy_terminal_size(own_terminal_, terminal_);
    if (own_terminal_.get() == STDIN_FILENO) raw_mode_.emplace(own_terminal_);
}

int Foreground::await(pid_t child, FdRef other, const std::function<FdRef()>& serve) {
    // It may have ended before we blocked SIGCHLD.
    std::optional<int> status = reap_children(child);
    while (!status) {
        const bool relaying = terminal_ && !output_ended_;
        const short terminal_events = input_.empty() ? POLLIN : POLLIN | POLLOUT;
        pollfd watched[] = {
            {signals_.get(), POLLIN, 0},
            {relaying && input_.empty() && !input_ended_ ? STDIN_FILENO : -1, POLLIN, 0},
            {relaying ? terminal_.get() : -1, terminal_events, 0},
            {other.get(), POLLIN, 0}};
        sys::check(sys::retry([&] { return ::poll(watched, std::size(watched), -1); }), "poll");
        if (watched[1].revents != 0) read_input();
        if ((watched[2].revents & POLLOUT) != 0) write_input();
        if ((watched[2].revents & ~POLLOUT) != 0) copy_output();
        if (watched[3].revents != 0) other = serve();
        if (watched[0].revents != 0) status = take_signal(child);
    }
    // Bounded, since a process that the child left behind may go on writing.
    constexpr int buffered_chunks = 256;
    for (int i = 0; terminal_ && i < buffered_chunks && copy_output(); ++i) {
    }
    return *status;
}

std::optional<int> Foreground::take_signal(pid_t child) {
    signalfd_siginfo received{};
    sys::check(sys::retry([&] { return ::read(signals_.get(), &received, sizeof received); }),
               "read a signal");
    const int number = static_cast<int>(received.ssi_signo);
    if (number == SIGCHLD) return reap_children(child);
    if (number == SIGWINCH && own_terminal_) {
        sys::copy_terminal_size(own_terminal_, terminal_);
    } else if (number != SIGPIPE || received.ssi_pid != static_cast<unsigned>(::getpid())) {
        // Its PID is safe to use until we reap it.
        ::kill(child, number);
    }
    return std::nullopt;
}

void Foreground::read_input() {
    char chunk[4096];
    const ssize_t count = ::read(STDIN_FILENO, chunk, sizeof chunk);
    if (count > 0) {
        input_.assign(chunk, count);
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
        input_ended_ = true;
        input_ = "\x04";  // A terminal has no end, only this key.
    }
}

void Foreground::write_input() {
    const ssize_t count = ::write(terminal_.get(), input_.data(), input_.size());
    if (count >= 0 || errno != EAGAIN) input_.erase(0, count >= 0 ? count : input_.size());
}

bool Foreground::copy_output() {
    char chunk[4096];
    const ssize_t count = ::read(terminal_.get(), chunk, sizeof chunk);
    if (count > 0) {
        write_output({chunk, static_cast<size_t>(count)});
    } else if (count == 0 || errno != EAGAIN) {
        output_ended_ = true;
    }
    return count > 0;
}

}  // namespace stockade::jail
