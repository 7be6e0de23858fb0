#include "runtime/jail/foreground.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::jail {
namespace {

constexpr size_t chunk_size = 16384;
// The most that is copied in one go, since another process in the jail may go on writing.
constexpr int buffered_chunks = 256;

Fd duplicate(FdRef file) {
    return Fd(sys::check(::fcntl(file.get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor"));
}

// A pipe is given to the child's user, and /dev/null is reopened inside the jail.
bool can_be_inherited(const struct stat& stream) {
    return S_ISFIFO(stream.st_mode) || (S_ISCHR(stream.st_mode) && stream.st_rdev == makedev(1, 3));
}

// Returns false if the stream is closed or broken.
bool write_output(int stream, std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t count = ::write(stream, bytes.data(), bytes.size());
        if (count >= 0) {
            bytes.remove_prefix(count);
            continue;
        }
        if (errno != EAGAIN && errno != EINTR) return false;
        pollfd watch{stream, POLLOUT, 0};
        ::poll(&watch, 1, -1);
    }
    return true;
}

}  // namespace

// After a failure, the pipes may still contain log lines.
Foreground::~Foreground() {
    restore_streams();
    drain_output();
}

void Foreground::block_signals() {
    if (signals_) return;
    sigset_t all;
    ::sigfillset(&all);
    sys::check(::sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
    signals_ = Fd(sys::check(::signalfd(-1, &all, SFD_CLOEXEC), "watch signals"));
}

void Foreground::offer_pipes() {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
        const struct stat status = sys::status_of(FdRef(stream));
        if (can_be_inherited(status)) continue;
        saved_streams_[stream] = duplicate(FdRef(stream));
        // One pipe keeps the order of output and errors that go to one place.
        const FdRef output = saved_streams_[STDOUT_FILENO];
        if (stream == STDERR_FILENO && output && sys::same_file(status, sys::status_of(output))) {
            sys::check(::dup2(STDOUT_FILENO, stream), "relay descriptor {}", stream);
            continue;
        }
        auto [theirs, ours] = sys::make_pipe();
        if (stream != STDIN_FILENO) std::swap(theirs, ours);
        sys::check(::fcntl(ours.get(), F_SETFL, O_NONBLOCK), "relay descriptor {}", stream);
        sys::check(::dup2(theirs.get(), stream), "relay descriptor {}", stream);
        relayed_[stream] = std::move(ours);
    }
}

void Foreground::restore_streams() {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
        if (const Fd own = std::move(saved_streams_[stream])) ::dup2(own.get(), stream);
    }
}

// Whether what the child writes to its terminal goes to a pipe or a file. A session leader's
// redirected streams bypass its terminal.
bool Foreground::output_is_captured() const {
    return mode_ != Signals::to_session_leader && ::isatty(STDOUT_FILENO) == 0;
}

void Foreground::attach(Fd terminal) {
    block_signals();
    restore_streams();
    terminal_ = std::move(terminal);
    if (!terminal_) return;
    sys::check(::fcntl(terminal_.get(), F_SETFL, O_NONBLOCK), "set up the terminal");
    relayed_[STDIN_FILENO] = duplicate(terminal_);
    relayed_[STDOUT_FILENO] = duplicate(terminal_);
    // An init system closes its console and opens it again, which must not look like the end.
    terminal_peer_ =
        Fd(sys::check(::ioctl(terminal_.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC),
                      "set up the terminal"));
    for (const int fd : {STDERR_FILENO, STDOUT_FILENO, STDIN_FILENO}) {
        if (::isatty(fd) == 1) own_terminal_ = FdRef(fd);
    }
    if (output_is_captured()) sys::keep_plain_newlines(terminal_);
    if (!own_terminal_) return;
    under_job_control_ = ::tcgetpgrp(own_terminal_.get()) >= 0;
    sys::copy_terminal_size(own_terminal_, terminal_);
    // The erase key and the like. In the background we would copy the shell's own raw mode.
    termios mode{};
    if (mode_ == Signals::to_session_leader && is_foreground_job() &&
        ::tcgetattr(own_terminal_.get(), &mode) == 0) {
        ::tcsetattr(terminal_.get(), TCSANOW, &mode);
    }
}

int Foreground::await(pid_t child, FdRef other, const std::function<FdRef()>& serve) {
    // It may have ended before we blocked SIGCHLD.
    std::optional<int> status = reap_children(child);
    while (!status) {
        const bool may_read = claim_terminal();
        // A shell sends no signal when it moves a running job to the foreground.
        const int timeout_ms = may_read ? -1 : 200;
        const bool wants_input =
            may_read && relayed_[STDIN_FILENO] && input_.empty() && !input_ended_;
        pollfd watched[] = {{input_.empty() ? -1 : relayed_[STDIN_FILENO].get(), POLLOUT, 0},
                            {relayed_[STDOUT_FILENO].get(), POLLIN, 0},
                            {relayed_[STDERR_FILENO].get(), POLLIN, 0},
                            {wants_input ? STDIN_FILENO : -1, POLLIN, 0},
                            {other.get(), POLLIN, 0},
                            {signals_.get(), POLLIN, 0}};
        sys::check(sys::retry([&] { return ::poll(watched, std::size(watched), timeout_ms); }),
                   "poll");
        if (watched[0].revents != 0) write_input();
        if (watched[1].revents != 0) copy_output(STDOUT_FILENO);
        if (watched[2].revents != 0) copy_output(STDERR_FILENO);
        if (watched[3].revents != 0) read_input();
        if (watched[4].revents != 0) other = serve();
        if (watched[5].revents != 0) status = take_signal(child);
    }
    drain_output();
    raw_mode_.reset();
    return *status;
}

// A job that has outlived its shell or its terminal is in the background for good.
bool Foreground::is_foreground_job() const {
    return !under_job_control_ || ::tcgetpgrp(own_terminal_.get()) == ::getpgrp();
}

// Puts our terminal in raw mode if the child has one. Returns false while we are a background job.
// Raw mode starts only in await(), so that Ctrl-C still sends a signal while hooks run.
bool Foreground::claim_terminal() {
    if (own_terminal_.get() != STDIN_FILENO) return true;
    if (mode_ == Signals::to_session_leader && !is_foreground_job()) return false;
    if (raw_mode_) return true;
    // A command that we are piped into may print the plain newlines on this terminal.
    raw_mode_.emplace(own_terminal_, /*input_only=*/output_is_captured());
    // A background job gets no SIGWINCH.
    sys::copy_terminal_size(own_terminal_, terminal_);
    return true;
}

// Returns the wait status of `child`, if it has exited. Orphans reparented to us are reaped too.
std::optional<int> Foreground::reap_children(pid_t child) {
    const int options = WNOHANG | (mode_ == Signals::to_session_leader ? WUNTRACED : 0);
    int status = 0;
    for (pid_t changed = 0; (changed = ::waitpid(-1, &status, options)) != 0;) {
        if (sys::check(changed, "wait for process {}", child) != child) continue;
        if (!WIFSTOPPED(status)) return status;
        stop_with(child);
    }
    return std::nullopt;
}

// Does what Ctrl-Z would have done if our terminal were not raw, and returns once we continue.
void Foreground::stop_with(pid_t child) {
    for (int i = 0; relayed_[STDOUT_FILENO] && i < buffered_chunks; ++i) {
        if (!copy_output(STDOUT_FILENO)) break;
    }
    raw_mode_.reset();
    sigset_t stop;
    ::sigemptyset(&stop);
    ::sigaddset(&stop, SIGTSTP);
    ::kill(0, SIGTSTP);
    // We stop here. If no shell could continue us, the kernel discards the signal instead.
    ::sigprocmask(SIG_UNBLOCK, &stop, nullptr);
    ::sigprocmask(SIG_BLOCK, &stop, nullptr);
    claim_terminal();
    ::kill(child, SIGCONT);
}

std::optional<int> Foreground::take_signal(pid_t child) {
    signalfd_siginfo received{};
    sys::check(sys::retry([&] { return ::read(signals_.get(), &received, sizeof received); }),
               "read a signal");
    const int number = static_cast<int>(received.ssi_signo);
    if (number == SIGCHLD) return reap_children(child);
    // This one comes from our own write to a closed pipe.
    if (number == SIGPIPE && received.ssi_pid == static_cast<unsigned>(::getpid())) return {};
    // The child's PID is safe to use until we reap it.
    if (number == SIGWINCH && own_terminal_) {
        sys::copy_terminal_size(own_terminal_, terminal_);
    } else if (mode_ != Signals::as_shell_job) {
        ::kill(child, number);
    } else if (number == SIGTSTP) {
        // A process group with no parent in its session would ignore SIGTSTP.
        ::kill(-child, SIGSTOP);
        ::raise(SIGSTOP);
    } else {
        ::kill(received.ssi_code == SI_KERNEL || number == SIGCONT ? -child : child, number);
    }
    return std::nullopt;
}

void Foreground::read_input() {
    char chunk[chunk_size];
    const ssize_t count = ::read(STDIN_FILENO, chunk, sizeof chunk);
    if (count > 0) {
        input_.assign(chunk, count);
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
        input_ended_ = true;
        if (terminal_) {
            input_ = "\x04";  // Ctrl-D is how a terminal signals the end of input.
        } else {
            relayed_[STDIN_FILENO].reset();
        }
    }
}

void Foreground::write_input() {
    const ssize_t count = ::write(relayed_[STDIN_FILENO].get(), input_.data(), input_.size());
    if (count >= 0) {
        input_.erase(0, count);
    } else if (errno != EAGAIN) {
        relayed_[STDIN_FILENO].reset();
    }
}

// If our stream breaks, the child's pipe is closed too, but its terminal's output is discarded.
bool Foreground::copy_output(int stream) {
    char chunk[chunk_size];
    const ssize_t count = ::read(relayed_[stream].get(), chunk, sizeof chunk);
    if (count < 0 && errno == EAGAIN) return false;
    if (count > 0 && (write_output(stream, {chunk, static_cast<size_t>(count)}) || terminal_)) {
        return true;
    }
    relayed_[stream].reset();
    return false;
}

void Foreground::drain_output() {
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
        for (int i = 0; relayed_[stream] && i < buffered_chunks && copy_output(stream); ++i) {
        }
        relayed_[stream].reset();
    }
}

}  // namespace stockade::jail
