#include "runtime/sys/child_task.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::sys {
namespace {

// The first byte of each message. The child sends any number of parts, then one of the other two.
// Success needs a message, since a caller that ignores SIGCHLD never gets an exit status.
constexpr char part = '.';
constexpr char succeeded = '+';
constexpr char failed = '-';
constexpr size_t part_size = 4096;

void send_result(FdRef channel, const ChildTask::Result& result, char outcome) {
    for (size_t start = 0; start < result.text.size(); start += part_size) {
        send_message(channel, part + result.text.substr(start, part_size));
    }
    for (const Fd& descriptor : result.descriptors) send_message(channel, {&part, 1}, descriptor);
    send_message(channel, {&outcome, 1});
}

[[noreturn]] void run_child(const ChildTask::Work& work, FdRef channel, bool waits) noexcept {
    try {
        try {
            char go[1];
            if (waits && receive_message(channel, go).size == 0) ::_exit(1);
            send_result(channel, work(channel), succeeded);
        } catch (const std::exception& error) {
            send_result(channel, {.text = encode_error(error)}, failed);
        }
    } catch (...) {
        ::_exit(1);
    }
    ::_exit(0);
}

}  // namespace

ChildTask::ChildTask(const Work& work, const Options& options) : reap_(options.reap) {
    SocketPair link = make_socket_pair();
    child_ = fork_process(options.clone_flags);
    if (!child_) {
        link.first.reset();
        run_child(work, link.second, options.before_work != nullptr);
    }
    link.second.reset();
    channel_ = std::move(link.first);
    if (!options.before_work) return;
    Undo stop([this] { abandon(); });
    options.before_work(child_);
    send_message(channel_, {&succeeded, 1});
    stop.commit();
}

ChildTask::Result ChildTask::finish() {
    Result result;
    for (char message[part_size + 1];;) {
        Received received = receive_message(channel_, message);
        if (received.size == 0) {
            close();
            throw Error("a child process ended without a result{}",
                        wait_status_ ? ", with " + describe_exit(*wait_status_) : "");
        }
        result.text.append(message + 1, received.size - 1);
        if (received.attached) result.descriptors.push_back(std::move(received.attached));
        if (message[0] == part) continue;
        close();
        if (message[0] == failed) throw_encoded_error(result.text);
        return result;
    }
}

int ChildTask::fatal_signal() const {
    return wait_status_ && WIFSIGNALED(*wait_status_) ? WTERMSIG(*wait_status_) : 0;
}

void ChildTask::abandon() noexcept {
    if (!channel_) return;
    // A child that has not started its work sees the end of the channel, and exits.
    ::shutdown(channel_.get(), SHUT_WR);
    for (char kind = part; kind == part;) {
        if (retry([&] { return ::read(channel_.get(), &kind, 1); }) <= 0) break;
    }
    close();
}

void ChildTask::close() noexcept {
    channel_.reset();
    int status = 0;
    if (reap_ && retry([&] { return ::waitpid(child_.pid(), &status, 0); }) > 0) {
        wait_status_ = status;
    }
}

std::string run_in_child(const std::function<std::string()>& work) {
    return ChildTask([&](FdRef) { return ChildTask::Result{.text = work()}; }).finish().text;
}

std::string failure_in_child(const std::function<void()>& action) {
    try {
        return run_in_child([&] {
            log::divert([](void*, log::Level, std::string_view) {}, nullptr);
            action();
            return std::string();
        });
    } catch (const Error& error) {
        return error.what();
    }
}

// "ERRNO TEXT". For a SysError the text is its operation; any other error has the number 0.
std::string encode_error(const std::exception& error) {
    std::string_view message = error.what();
    const auto* system = dynamic_cast<const SysError*>(&error);
    const int number = system != nullptr ? system->number() : 0;
    if (number != 0) message.remove_suffix((": " + describe_errno(number)).size());
    return fmt::format("{} {}", number, message);
}

void throw_encoded_error(std::string_view bytes) {
    const size_t space = bytes.find(' ');
    const int number = text::to_integer<int>(bytes.substr(0, space)).value_or(0);
    const std::string message(bytes.substr(space + 1));
    if (number != 0) throw SysError(message, number);
    throw Error("{}", message);
}

}  // namespace stockade::sys
