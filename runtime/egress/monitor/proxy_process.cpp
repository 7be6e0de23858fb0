#include "runtime/egress/monitor/proxy_process.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <csignal>

#include "runtime/egress/control.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

constexpr int start_ms = 40'000;
constexpr int change_ms = 10'000;
constexpr int exit_ms = 5000;
constexpr size_t pipe_bytes = size_t{64} << 10;
constexpr size_t longest_line = size_t{32} << 10;

}  // namespace

ProxyProcess::ProxyProcess(const ProxySettings& settings, Inheritance& inherited, LogWriter& log)
    : log_(log), counters_(inherited.counters) {
    sys::SocketPair link = sys::make_socket_pair();
    sys::Pipe pipe = sys::make_pipe();
    // The default is larger where pages are. A failure leaves a smaller pipe, which will do.
    ::fcntl(pipe.reader.get(), F_SETPIPE_SZ, pipe_bytes);
    sys::check(::fcntl(pipe.reader.get(), F_SETFL, O_NONBLOCK), "set up the log's pipe");
    const pid_t pid = sys::check(::fork(), "fork the proxy");
    if (pid == 0) run_proxy(settings, inherited, link.second, pipe.writer);
    channel_ = std::move(link.first);
    lines_ = std::move(pipe.reader);
    process_ = sys::Process::open(pid);
}

void ProxyProcess::await_start() {
    if (!await_ready(start_ms)) throw Error("{}", stop());
}

// One read takes all that the pipe contains, and a busy proxy cannot keep the monitor here.
void ProxyProcess::copy_lines() {
    char chunk[pipe_bytes];
    const ssize_t size = ::read(lines_.get(), chunk, sizeof chunk);
    if (size == 0) lines_.reset();
    if (size <= 0) return;
    log_.refresh();
    std::string_view rest = unfinished_line_.append(chunk, size);
    for (size_t end = rest.find('\n'); end != rest.npos; end = rest.find('\n')) {
        if (end > 0) log_.append(rest.substr(0, end + 1));
        rest.remove_prefix(end + 1);
    }
    unfinished_line_ = std::string(rest.substr(0, longest_line));
}

// The proxy blocks while its pipe is full, so every wait for it must empty that.
bool ProxyProcess::await_readable(FdRef descriptor, int patience_ms) {
    const std::int64_t deadline = sys::monotonic_ms() + patience_ms;
    for (std::int64_t left = patience_ms; left > 0; left = deadline - sys::monotonic_ms()) {
        pollfd sources[] = {{descriptor.get(), POLLIN, 0}, {lines_.get(), POLLIN, 0}};
        sys::check(sys::retry([&] { return ::poll(sources, 2, static_cast<int>(left)); }), "poll");
        if (sources[0].revents != 0) return true;
        copy_lines();
    }
    return false;
}

bool ProxyProcess::await_ready(int patience_ms) {
    if (!await_readable(channel_, patience_ms)) {
        error_ = fmt::format("the proxy did not answer in {} s", patience_ms / 1000);
        return false;
    }
    char message[1024];
    const ssize_t size = ::recv(channel_.get(), message, sizeof message, MSG_DONTWAIT);
    const std::string_view answer(message, std::max<ssize_t>(size, 0));
    if (answer != proxy_is_ready) error_ = text::printable(answer);
    return answer == proxy_is_ready;
}

bool ProxyProcess::apply(const ProxySettings& settings) {
    return log::attempt([&] { send_document(channel_, settings.encode()); }) &&
           await_ready(change_ms);
}

std::string ProxyProcess::stop() {
    ::shutdown(channel_.get(), SHUT_WR);
    if (!await_readable(exit_fd(), exit_ms)) process_.signal(SIGKILL);
    const int wait_status = process_.reap();
    if (error_.empty()) await_ready(1);
    copy_lines();
    // It may have been killed in the middle of a line, or before it logged some connections.
    const std::uint64_t unwritten = std::exchange(counters_.open_connections, 0);
    log_.count_lost(std::max<std::uint64_t>(unwritten, unfinished_line_.empty() ? 0 : 1),
                    "the proxy ended before it had logged them");
    return error_.empty() ? "the proxy ended with " + sys::describe_exit(wait_status) : error_;
}

}  // namespace stockade::egress
