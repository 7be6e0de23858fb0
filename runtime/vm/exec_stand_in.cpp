// The stand-in of an `exec`, which only passes signals on and waits for the exit status.
#include "runtime/sys/process.hpp"
#include "runtime/vm/control.hpp"
#include "runtime/vm/sessions.hpp"
#include "runtime/vm/signals.hpp"
#include "runtime/vm/stand_in.hpp"

namespace stockade::vm {
namespace {

int await_exec(const Control& control, const SignalSource& signals) {
    if (const auto size = signals.terminal_size()) answer(control.fd(), *size);
    for (std::optional<int> status;;) {
        Poller poller;
        poller.watch(signals.fd(), POLLIN, [&] {
            if (const auto frame = signals.take()) answer(control.fd(), *frame);
        });
        poller.watch(control.fd(), POLLIN, [&] {
            const auto frame = control.receive();
            if (!frame) status = killed_status;
            if (frame && frame->kind == Frame::Kind::exited) {
                status = static_cast<std::uint8_t>(frame->value);
            }
        });
        poller.run(-1);
        if (status) return *status;
    }
}

}  // namespace

void run_exec_stand_in(Fd connection, Fd terminal) {
    try {
        const int kept[] = {connection.get(), terminal.get()};
        watch_all_signals();
        sys::close_descriptors(STDERR_FILENO + 1, kept);
        const SignalSource signals(std::move(terminal));
        // The container's stand-in relays the streams. Our copies would delay their end.
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) ::close(fd);
        ::_exit(await_exec(Control(std::move(connection)), signals));
    } catch (...) {
        ::_exit(failure_status);
    }
}

}  // namespace stockade::vm
