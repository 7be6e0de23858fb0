#include "runtime/vm/guest/agent.hpp"

#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/terminal.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/guest/layout.hpp"
#include "runtime/vm/guest/system.hpp"
#include "runtime/vm/relay.hpp"
#include "runtime/vm/signals.hpp"

namespace stockade::vm::guest {
namespace {

using Kind = Frame::Kind;

Fd duplicate(FdRef file) {
    return Fd(sys::check(::fcntl(file.get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor"));
}

std::string file_of(SessionId id, std::string_view kind) {
    return fmt::format("/run/{}.{}", id, kind);
}

bool memory_has_run_out() {
    const std::string counters = sys::read_file(FdRef::cwd(), "/proc/vmstat");
    return text::value_after(counters, "oom_kill ").value_or("0") != "0";
}

void write_answer(FdRef file, Kind kind, Outcome outcome, std::string_view text) {
    const Frame frame{.kind = kind,
                      .value = static_cast<std::uint32_t>(outcome),
                      .payload = text.substr(0, max_guest_payload)};
    sys::write_all(file, encode(frame), "an answer");
}

// Runs in the child that serves a request.
[[noreturn]] void perform_request(Perform perform, const Request& request,
                                  std::span<const Fd, 3> streams) {
    FdRef answers = request.answers;
    try {
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
            if (streams[fd]) sys::check(::dup2(streams[fd].get(), fd), "attach a stream");
        }
        const int kept = answers.get();
        sys::close_descriptors(STDERR_FILENO + 1, {&kept, 1});
        sys::reset_signals();
        log::divert(
            [](void* file, log::Level level, std::string_view message) {
                if (level != log::Level::warning) return;
                write_answer(*static_cast<FdRef*>(file), Kind::warning, Outcome::done, message);
            },
            &answers);
        write_answer(answers, Kind::reply, Outcome::done, perform(request));
    } catch (const HookFailure& error) {
        write_answer(answers, Kind::reply, Outcome::hook_failed, error.what());
    } catch (const std::exception& error) {
        write_answer(answers, Kind::reply, Outcome::failed, error.what());
    }
    ::_exit(0);
}

Fd listen_for_readiness() {
    sys::make_directory(FdRef::cwd(), readiness_folder, 0755);
    const Fd folder = sys::open_directory(FdRef::cwd(), readiness_folder);
    Fd socket = sys::bind_unix(folder, readiness_socket, SOCK_DGRAM);
    sys::check(::fchmodat(folder.get(), readiness_socket, 0666, 0), "open up a socket");
    return socket;
}

class Agent {
public:
    Agent(Fd port, Perform perform)
        : perform_(perform),
          signals_(watch_all_signals()),
          readiness_(listen_for_readiness()),
          relay_(std::move(port), max_host_payload, [this](const Frame& frame) { take(frame); }) {}

    void serve() {
        Poller poller;
        relay_.watch(poller);
        // The relay may have just ended a stream, and has to send what follows from that.
        if (report_exits()) return;
        poller.watch(signals_, POLLIN, [this] { reap(); });
        poller.watch(readiness_, POLLIN, [this] { take_notification(); });
        if (balloon_due_.left_ms() == 0) start_balloon();
        poller.run(balloon_due_.left_ms());
        if (!relay_.is_open()) throw Error("the host has closed the port");
    }

private:
    struct Session {
        pid_t server = 0;  // The child that serves its request, until that exits.
        Fd answers;
        bool awaits_process = false;
        Fd streams[3];  // Our ends, until the relay has them.
        Fd console;     // Listens for the terminal.
        Fd terminal;
        Fd terminal_peer;
        pid_t process = 0;  // Until it is reaped.
        std::optional<int> wait_status;
        bool abandoned = false;
    };

    void take(const Frame& frame) {
        if (frame.kind == Kind::request) return begin(frame);
        const auto found = sessions_.find(frame.session);
        if (found == sessions_.end()) return;
        Session& session = found->second;
        if (frame.kind == Kind::signal && session.process != 0) {
            ::kill(session.process, static_cast<int>(frame.value));
        } else if (frame.kind == Kind::resize && session.terminal) {
            sys::set_terminal_size(session.terminal, static_cast<unsigned short>(frame.value >> 16),
                                   static_cast<unsigned short>(frame.value));
        } else if (frame.kind == Kind::abandon) {
            session.abandoned = true;
            abandon(frame.session, session);
        }
    }

    void abandon(SessionId id, const Session& session) {
        if (session.process != 0) ::kill(session.process, SIGKILL);
        relay_.drop(id);
    }

    // Returns the ends that the process is to have.
    static std::array<Fd, 3> make_streams(Session& session, Streams kind) {
        std::array<Fd, 3> theirs;
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
            if (fd == STDERR_FILENO && kind == Streams::merged_output) {
                theirs[fd] = duplicate(theirs[STDOUT_FILENO]);
                break;
            }
            auto [reader, writer] = sys::make_pipe();
            theirs[fd] = std::move(fd == STDIN_FILENO ? reader : writer);
            session.streams[fd] = std::move(fd == STDIN_FILENO ? writer : reader);
            make_non_blocking(session.streams[fd]);
        }
        return theirs;
    }

    void begin(const Frame& frame) {
        Request request{static_cast<Operation>(frame.index), frame.payload};
        Session& session = sessions_[frame.session];
        std::array<Fd, 3> theirs;
        session.awaits_process =
            request.operation == Operation::create || request.operation == Operation::exec;
        if (session.awaits_process) {
            request.pid_file = file_of(frame.session, "pid");
            if (const auto kind = static_cast<Streams>(frame.value); kind != Streams::terminal) {
                theirs = make_streams(session, kind);
            } else {
                request.console_socket = file_of(frame.session, "console");
                session.console = sys::bind_unix(sys::open_directory(FdRef::cwd(), "/"),
                                                 request.console_socket.substr(1), SOCK_STREAM);
                sys::check(::listen(session.console.get(), 1), "listen for a terminal");
            }
        }
        // Loading the driver takes a while, which a short job should not have to wait for.
        constexpr int balloon_delay_ms = 2000;
        if (request.operation == Operation::start) balloon_due_ = Deadline(balloon_delay_ms);
        session.answers = sys::make_memory_file("answers", "");
        request.answers = session.answers;
        session.server = sys::fork_process().pid();
        if (session.server == 0) perform_request(perform_, request, theirs);
    }

    void start_balloon() {
        balloon_due_ = Deadline();
        if (sys::fork_process()) return;
        sys::close_descriptors(STDERR_FILENO + 1, {});
        ::_exit(log::attempt([] { report_free_pages(); }) ? 0 : 1);
    }

    // Returns whether the request has succeeded.
    bool send_answers(SessionId id, const Session& session, int wait_status) {
        sys::check(::lseek(session.answers.get(), 0, SEEK_SET), "read an answer");
        const std::string bytes = sys::read_all(session.answers, "an answer");
        for (std::string_view rest = bytes; auto frame = decode(rest, max_guest_payload);) {
            rest.remove_prefix(header_size + frame->payload.size());
            frame->session = id;
            relay_.send(*frame);
            if (frame->kind == Kind::reply)
                return static_cast<Outcome>(frame->value) == Outcome::done;
        }
        const std::string message =
            fmt::format("vm: the guest's runtime ended with {}{}", sys::describe_exit(wait_status),
                        memory_has_run_out() ? ": it was OOM-killed (memory limit too low?)" : "");
        relay_.send({Kind::reply, 0, id, static_cast<std::uint32_t>(Outcome::failed), message});
        return false;
    }

    void connect_process(SessionId id, Session& session) {
        const std::string pid = sys::read_file(FdRef::cwd(), file_of(id, "pid"));
        session.process = text::to_integer<pid_t>(pid).value();
        if (const Fd listener = std::move(session.console)) {
            const Fd connection(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
            char name[256];
            session.terminal = sys::receive_message(connection, name).attached;
            make_non_blocking(session.terminal);
            session.streams[STDIN_FILENO] = duplicate(session.terminal);
            session.streams[STDOUT_FILENO] = duplicate(session.terminal);
            // An init system reopens its console, and the gap must not end the stream.
            session.terminal_peer =
                Fd(::ioctl(session.terminal.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
        }
        relay_.add_sink(id, STDIN_FILENO, std::move(session.streams[STDIN_FILENO]));
        for (std::uint8_t index = STDOUT_FILENO; index <= STDERR_FILENO; ++index) {
            Fd& stream = session.streams[index];
            if (stream) relay_.add_source(id, index, std::move(stream));
        }
        if (session.abandoned) abandon(id, session);
    }

    void finish_request(SessionId id, Session& session, int wait_status) {
        session.server = 0;
        const bool succeeded = send_answers(id, session, wait_status);
        session.answers.reset();
        if (std::exchange(session.awaits_process, false)) {
            if (succeeded) connect_process(id, session);
            for (const char* kind : {"pid", "console"}) {
                sys::remove_file(FdRef::cwd(), file_of(id, kind));
            }
        }
        if (session.process == 0 && !session.wait_status) sessions_.erase(id);
    }

    void reap() {
        signalfd_siginfo received{};
        sys::check(::read(signals_.get(), &received, sizeof received), "read a signal");
        // A process can come to us before the child that started it has been reaped.
        std::map<pid_t, int> ended;
        int status = 0;
        for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) ended[pid] = status;
        for (auto next = sessions_.begin(); next != sessions_.end();) {
            auto& [id, session] = *next++;
            if (ended.contains(session.server)) finish_request(id, session, ended[session.server]);
        }
        for (auto& [id, session] : sessions_) {
            if (!ended.contains(session.process)) continue;
            session.wait_status = ended[std::exchange(session.process, 0)];
            relay_.drain_sources(id);
        }
    }

    // Returns whether there was any.
    bool report_exits() {
        const size_t reported = std::erase_if(sessions_, [&](const auto& entry) {
            const auto& [id, session] = entry;
            if (!session.wait_status || session.server != 0 || relay_.has_sources(id)) return false;
            const int status = sys::exit_code(*session.wait_status);
            // What was written through a shared mapping may still be in the guest's memory alone.
            if (id == init_session) ::sync();
            const bool was_killed = id == init_session && status == killed_status;
            const std::uint8_t out_of_memory = was_killed && memory_has_run_out() ? 1 : 0;
            relay_.drop(id);
            relay_.send({Kind::exited, out_of_memory, id, static_cast<std::uint32_t>(status)});
            return true;
        });
        return reported > 0;
    }

    void take_notification() {
        char buffer[4096];
        const ssize_t size = ::recv(readiness_.get(), buffer, sizeof buffer, MSG_DONTWAIT);
        const auto lines = text::split({buffer, size > 0 ? static_cast<size_t>(size) : 0}, '\n');
        if (std::ranges::find(lines, "READY=1") != lines.end()) relay_.send({Kind::ready});
    }

    Perform perform_;
    Fd signals_;
    Fd readiness_;
    Relay relay_;
    std::map<SessionId, Session> sessions_;
    Deadline balloon_due_;
};

}  // namespace

void run_agent(Perform perform) {
    Fd port = boot();
    // This write waits until the host's end is connected. Before that the port reads as closed.
    sys::write_all(port, encode({Kind::hello}), "the port to the host");
    Agent agent(std::move(port), perform);
    for (;;) agent.serve();
}

}  // namespace stockade::vm::guest
