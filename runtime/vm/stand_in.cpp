#include "runtime/vm/stand_in.hpp"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <climits>

#include "runtime/seccomp/builtin.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/helper_watch.hpp"
#include "runtime/vm/oom.hpp"
#include "runtime/vm/sessions.hpp"
#include "runtime/vm/signals.hpp"

namespace stockade::vm {
namespace {

using Kind = Frame::Kind;

class StandIn {
public:
    explicit StandIn(StandInSetup setup)
        : setup_(std::move(setup)),
          signals_(std::move(setup_.terminal)),
          start_(setup_.start.get()),
          result_(setup_.result.get()),
          relay_(std::move(setup_.guest), max_guest_payload, [this](auto& frame) { take(frame); }),
          sessions_(relay_),
          deadline_(setup_.boot_timeout_ms),
          helpers_(setup_.logs) {
        make_non_blocking(setup_.creator);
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
        if (ran_out_of_memory_) exhaust_memory(memory_limit_, helpers_.pid(qemu_log));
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

        const int left_ms = deadline_.left_ms();
        if (left_ms == 0) throw_timeout();
        poller.run(left_ms);
    }

    [[noreturn]] void throw_timeout() {
        const char* task = has_booted_ ? "create the container" : "boot";
        if (stage_ == Stage::starting) task = "start the container";
        const std::string what =
            fmt::format("the guest did not {} in {} s (vm.bootTimeout)", task, deadline_.seconds());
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
            memory_limit_ = std::uint64_t{frame.value} << 20;
            setup_.creator.reset();
        }
    }

    void start() {
        stage_ = Stage::starting;
        deadline_ = Deadline(setup_.start_timeout_ms);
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
                   frame.kind != Kind::exited && frame.kind != Kind::layer) {
            throw ProtocolError("a message is of a kind that only the host sends");
        } else if (frame.session != init_session) {
            sessions_.take(frame);
        } else if (frame.kind == Kind::reply) {
            take_reply(frame);
        } else if (frame.kind == Kind::exited) {
            status_ = static_cast<std::uint8_t>(frame.value);
            ran_out_of_memory_ = frame.index != 0 && *status_ == killed_status;
            relay_.drain_sinks(init_session);
        } else if (frame.kind == Kind::warning && stage_ == Stage::creating &&
                   ++warnings_ <= max_warnings) {
            answer(setup_.creator, frame);
        }
    }

    void take_reply(const Frame& reply) {
        const auto outcome = static_cast<Outcome>(reply.value);
        deadline_ = Deadline();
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

    void refuse_start(std::string_view mark, std::string_view cause) const {
        const std::string line =
            std::string(mark) + (cause.empty() ? "vm: start failed" : text::printable(cause));
        // An empty FIFO takes this much without blocking, even if nobody reads it.
        sys::write_all(result_, line.substr(0, PIPE_BUF), "the result");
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
    Deadline deadline_;
    HelperWatch helpers_;
    Stage stage_ = Stage::creating;
    Streams streams_ = Streams::separate;
    bool has_booted_ = false;
    int warnings_ = 0;
    std::optional<int> status_;
    bool ran_out_of_memory_ = false;
    std::uint64_t memory_limit_ = 0;  // 0: an OOM kill cannot be reported.
};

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
    try {
        const std::vector<int> kept = setup.descriptors();
        watch_all_signals();
        sys::close_descriptors(STDERR_FILENO + 1, kept);
        ::_exit(StandIn(std::move(setup)).run());
    } catch (...) {
        ::_exit(failure_status);
    }
}

}  // namespace stockade::vm
