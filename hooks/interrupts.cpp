#include "hooks/interrupts.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <vector>

#include "runtime/sys/error.hpp"

namespace stockade::hooks {
namespace {

// Returns the number of a pending signal, or 0.
int take_signal(FdRef signals) {
    signalfd_siginfo received{};
    const ssize_t size = ::read(signals.get(), &received, sizeof received);
    if (size < 0 && errno != EAGAIN) throw SysError(errno, "read a signal");
    return static_cast<int>(received.ssi_signo);
}

}  // namespace

Interrupts::Interrupts() {
    sigset_t both;
    ::sigemptyset(&both);
    for (const int number : {SIGINT, SIGTERM}) ::sigaddset(&both, number);
    signals_.reset(sys::check(::signalfd(-1, &both, SFD_CLOEXEC | SFD_NONBLOCK), "watch signals"));
}

void Interrupts::check() const {
    if (const int number = take_signal(signals_); number != 0) {
        throw Error("interrupted by {}", number == SIGINT ? "SIGINT" : "SIGTERM");
    }
}

void Interrupts::discard_pending() const {
    while (take_signal(signals_) != 0) {
    }
}

void await_unless_interrupted(std::initializer_list<FdRef> files) {
    const Interrupts interrupts;
    std::vector<pollfd> watched{{interrupts.fd().get(), POLLIN, 0}};
    for (const FdRef each : files) watched.push_back({each.get(), POLLIN, 0});
    sys::check(sys::retry([&] { return ::poll(watched.data(), watched.size(), -1); }), "poll");
    if (watched[0].revents != 0) interrupts.check();
}

}  // namespace stockade::hooks
