#include "runtime/vm/stand_in.hpp"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "runtime/seccomp/builtin.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/control.hpp"
#include "runtime/vm/helper_watch.hpp"
#include "runtime/vm/sessions.hpp"
#include "runtime/vm/signals.hpp"

namespace stockade::vm {
namespace {

using Kind = Frame::Kind;

constexpr int killed_status = 128 + SIGKILL;

// Engines learn of an OOM kill from the host's cgroup alone, so we cause one there. The guest has
// filled its memory, which leaves little to add. The kernel kills QEMU or us.
void exhaust_memory(std::uint64_t limit, pid_t qemu) {
    constexpr size_t step = size_t{4} << 20;
    // Twice the limit is the engines' default for memory and swap together.
    for (std::uint64_t taken = 0; taken < 2 * limit; taken += step) {
        if (::waitpid(qemu, nullptr, WNOHANG) != 0) return;
        constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS;
        void* block = ::mmap(nullptr, step, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (block == MAP_FAILED) return;
        std::fill_n(static_cast<char*>(block), step, 1);
    }
}

class StandIn {
public:
    explicit StandIn(StandInSetup setup)
        : setup_(std::move(setup)),
          signals_(std::move(setup_.terminal)),
          start_(setup_.start.get()),
          result_(setup_.result.get()),
          relay_(std::move(setup_.guest), max_guest_payload, [this](auto& frame) { take(frame); }),
          sessions_(relay_),
          deadline_(sys::monotonic_ms() + setup_.boot_timeout_ms),
          helpers_(setup_.logs) {
        sys::check(::fcntl(setup_.creator.get(), F_SETFL, O_NONBLOCK), "set up a connection");
    }

    int run() {
        try {
            // Until both PIDs are known, the end of a helper could not be named.
            while (helpers_.pid(file_server_log) == 0 || helpers_.pid(qemu_log) == 0)
                read_creator();
            helpers_.require_running();
            while (!status_ || relay_.has_sinks(init_session)) serve();
        } catch (const ProtocolError& error) {
            fail(fmt::format("vm: the guest broke the protocol: {}", error.what()));
            return failure_status;
        } catch (const std::exception& error) {
            fail(fmt::format("vm: {}", error.what()));
            return failure_status;
        }
        if (ran_out_of_memory_) exhaust_memory(setup_.memory_limit, helpers_.pid(qemu_log));
        return *status_;
    }

private:
    enum class Stage { creating, created, starting, running };

    void serve() {
        Poller poller;
        sessions_.watch(poller);
        relay_.watch(poller);
        helpers_.watch(poller);
        poller.watch(setup_.creator, POLLIN, [this] { read_creator(); });
        if (stage_ == Stage::created && !setup_.creator) {
            poller.watch(start_, POLLIN, [this] { start(); });
        }
        poller.watch(setup_.listener, POLLIN, [this] {
            sessions_.add(Fd(::accept4(setup_.listener.get(), nullptr, nullptr, SOCK_NONBLOCK)));
        });
        poller.watch(signals_.fd(), POLLIN, [this] { take_signal(); });

        const bool has_deadline = stage_ == Stage::creating;
        const std::int64_t left = std::max<std::int64_t>(deadline_ - sys::monotonic_ms(), 0);
        if (has_deadline && left == 0) throw_timeout();
        poller.run(has_deadline ? static_cast<int>(left) : -1);
    }

    [[noreturn]] void throw_timeout() {
        const std::string what = fmt::format("the guest did not {} in {} s (vm.bootTimeout)",
                                             has_booted_ ? "create the container" : "boot",
                                             setup_.boot_timeout_ms / 1000);
        throw Error("{}", helpers_.with_console(what));
    }

    void read_creator() {
        const std::optional<Command> command = read_command_frame(setup_.creator);
        if (!command) throw Error("the command that was creating the container has ended");
        const Frame& frame = command->frame;
        if (frame.kind == Kind::helper) {
            helpers_.set_pid(frame.index, static_cast<pid_t>(frame.value));
        } else if (frame.kind == Kind::request) {
            streams_ = static_cast<Streams>(frame.value);
            forward_request(relay_, *command, init_session);
        } else if (frame.kind == Kind::commit) {
            setup_.creator.reset();
        }
    }

    void start() {
        stage_ = Stage::starting;
        if (const auto size = signals_.terminal_size()) relay_.send(*size);
        relay_.send({.kind = Kind::request, .index = static_cast<std::uint8_t>(Operation::start)});
    }

    void take_signal() {
        if (const auto frame = signals_.take()) relay_.send(*frame);
        if (!status_) helpers_.require_running();
    }

    void take(const Frame& frame) {
        if (frame.kind == Kind::hello) {
            has_booted_ = true;
        } else if (frame.kind == Kind::ready) {
            sessions_.report_readiness();
        } else if (frame.kind != Kind::warning && frame.kind != Kind::reply &&
                   frame.kind != Kind::exited) {
            throw ProtocolError("a message is of a kind that only the host sends");
        } else if (frame.session != init_session) {
            sessions_.take(frame);
        } else if (frame.kind == Kind::reply) {
            take_reply(frame);
        } else if (frame.kind == Kind::exited) {
            status_ = static_cast<std::uint8_t>(frame.value);
            ran_out_of_memory_ = frame.index != 0 && *status_ == killed_status;
            relay_.drain_sinks(init_session);
        } else if (stage_ == Stage::creating && ++warnings_ <= max_warnings) {
            answer(setup_.creator, frame);
        }
    }

    void take_reply(const Frame& reply) {
        const auto outcome = static_cast<Outcome>(reply.value);
        if (stage_ == Stage::creating) {
            answer(setup_.creator, reply);
            if (outcome != Outcome::done) ::_exit(failure_status);
            stage_ = Stage::created;
            connect_own_streams();
        } else if (stage_ == Stage::starting) {
            if (outcome != Outcome::done) {
                const bool of_hook = outcome == Outcome::hook_failed;
                refuse_start(of_hook ? setup_.hook_failure_mark : "", reply.payload);
                ::_exit(failure_status);
            }
            stage_ = Stage::running;
            start_.reset();
            result_.reset();
        }
    }

    void connect_own_streams() {
        // Standard error stays open for our own last message.
        Fd streams[] = {Fd(STDIN_FILENO), Fd(STDOUT_FILENO),
                        Fd(streams_ == Streams::separate ? ::dup(STDERR_FILENO) : -1)};
        connect_streams(relay_, init_session, streams);
    }

    // No more than a FIFO takes without blocking.
    void refuse_start(std::string_view mark, std::string_view cause) const {
        constexpr size_t longest = 8192;
        const std::string line = text::printable(cause.substr(0, longest));
        sys::write_all(result_, fmt::format("{}{}", mark, line.empty() ? "vm: start failed" : line),
                       "the result");
    }

    void fail(const std::string& message) const {
        sessions_.fail_all(message);
        if (setup_.creator) {
            answer(setup_.creator, {.kind = Kind::reply,
                                    .value = static_cast<std::uint32_t>(Outcome::failed),
                                    .payload = message});
        } else if (stage_ == Stage::starting) {
            refuse_start("", message);
        } else {
            // A reader that has stalled must not keep the container from stopping.
            pollfd errors{STDERR_FILENO, POLLOUT, 0};
            constexpr int patience_ms = 2000;
            if (::poll(&errors, 1, patience_ms) <= 0) return;
            const char* line_end = signals_.has_terminal() ? "\r\n" : "\n";
            sys::write_all(FdRef(STDERR_FILENO), "stockade: " + message + line_end, "the cause");
        }
    }

    StandInSetup setup_;
    SignalSource signals_;
    Fd start_;
    Fd result_;
    Relay relay_;
    Sessions sessions_;
    std::int64_t deadline_;
    HelperWatch helpers_;
    Stage stage_ = Stage::creating;
    Streams streams_ = Streams::separate;
    bool has_booted_ = false;
    int warnings_ = 0;
    std::optional<int> status_;
    bool ran_out_of_memory_ = false;
};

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
            if (frame && frame->kind == Kind::exited)
                status = static_cast<std::uint8_t>(frame->value);
        });
        poller.run(-1);
        if (status) return *status;
    }
}

template <class Life>
[[noreturn]] void exit_with(const Life& life) {
    try {
        ::_exit(life());
    } catch (...) {
        ::_exit(failure_status);
    }
}

}  // namespace

std::vector<int> StandInSetup::descriptors() const {
    std::vector<int> all{guest.get(),    creator.get(), listener.get(),
                         terminal.get(), start.get(),   result.get()};
    for (const Fd& log : logs) all.push_back(log.get());
    return all;
}

seccomp::Filter stand_in_filter() {
    using seccomp::Action;
    const auto names = [](std::string_view words) {
        const auto list = text::words(words);
        return std::vector<std::string>(list.begin(), list.end());
    };
    const auto bits = [](unsigned index, std::uint64_t mask, std::uint64_t value) {
        return seccomp::Condition{index, seccomp::Operator::masked_equal, mask, value};
    };
    const auto is = [&](std::uint64_t value) { return bits(1, 0xffffffff, value); };
    const seccomp::Profile profile{
        .default_action = Action::error,
        .syscalls = {
            {names("accept4 brk clock_gettime clock_nanosleep close close_range dup dup2 dup3 "
                   "exit_group fstat futex getpid madvise mremap munmap newfstatat poll ppoll read "
                   "recvmsg restart_syscall rt_sigprocmask setsid signalfd4 wait4 write"),
             Action::allow},
            {names("mmap"), Action::allow, {}, {bits(2, PROT_EXEC, 0)}},
            {names("fcntl"), Action::allow, {}, {is(F_GETFL), is(F_SETFL)}},
            {names("ioctl"), Action::allow, {}, {is(TIOCGWINSZ), is(TIOCSCTTY)}}}};
    return {.name = "stand-in", .program = seccomp::assemble(profile)};
}

void run_stand_in(StandInSetup setup) {
    exit_with([&] {
        const std::vector<int> kept = setup.descriptors();
        watch_all_signals();
        sys::close_descriptors(STDERR_FILENO + 1, kept);
        return StandIn(std::move(setup)).run();
    });
}

void run_exec_stand_in(Fd connection, Fd terminal) {
    exit_with([&] {
        const int kept[] = {connection.get(), terminal.get()};
        watch_all_signals();
        sys::close_descriptors(STDERR_FILENO + 1, kept);
        const SignalSource signals(std::move(terminal));
        // The container's stand-in has the streams, and their end must not wait for ours.
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) ::close(fd);
        return await_exec(Control(std::move(connection)), signals);
    });
}

}  // namespace stockade::vm
