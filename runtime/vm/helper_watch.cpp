#include "runtime/vm/helper_watch.hpp"

#include <sys/wait.h>

#include <csignal>

#include "runtime/sys/clock.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::vm {
namespace {

constexpr std::string_view helper_names[] = {"QEMU", "virtiofsd"};

std::string shown(std::string_view line) {
    constexpr size_t longest = 400;
    return text::printable(text::trim(line.substr(0, longest)));
}

std::string with_cause(std::string_view what, std::string_view cause) {
    return fmt::format("{}{}{}", what, cause.empty() ? "" : ": ", cause);
}

// Of two helpers that have ended, the one with the higher number is the likelier cause.
int blame(size_t helper, int wait_status) {
    if (WIFSIGNALED(wait_status)) return 3;
    if (helper == qemu_log) return 1;
    return wait_status != 0 ? 2 : 0;
}

bool reap_within(pid_t child, int& wait_status, int timeout_ms) {
    for (const Deadline deadline(timeout_ms);; sys::sleep_ms(10)) {
        const pid_t reaped = ::waitpid(child, &wait_status, WNOHANG);
        if (reaped != 0 || deadline.left_ms() == 0) return reaped > 0;
    }
}

}  // namespace

void HelperWatch::Tail::read() {
    char chunk[4096];
    const ssize_t count = ::read(file.get(), chunk, sizeof chunk);
    if (count <= 0) return file.reset();
    text.append(chunk, count);
    constexpr size_t kept = size_t{16} << 10;
    if (text.size() > 2 * kept) text.erase(0, text.size() - kept);
}

std::string HelperWatch::Tail::line_from(std::string_view phrase) const {
    const size_t at = text.find(phrase);
    return at == std::string::npos ? "" : shown(text.substr(at, text.find('\n', at) - at));
}

std::string HelperWatch::Tail::last_line() const {
    const auto lines = stockade::text::words(text, "\r\n");
    return lines.empty() ? "" : shown(lines.back());
}

HelperWatch::HelperWatch(std::span<Fd, log_sources> logs) {
    for (size_t i = 0; i < log_sources; ++i) logs_[i].file = std::move(logs[i]);
}

void HelperWatch::watch(Poller& poller) {
    for (Tail& log : logs_) poller.watch(log.file, POLLIN, [&log] { log.read(); });
    // After these QEMU does not exit, but leaves its guest stopped for ever.
    for (const char* phrase : {"KVM internal error", "KVM: entry failed"}) {
        const std::string line = logs_[qemu_log].line_from(phrase);
        if (!line.empty()) throw Error("the guest has stopped: {}", line);
    }
}

std::string HelperWatch::with_console(std::string_view what) const {
    return with_cause(what, logs_[console_log].last_line());
}

void HelperWatch::require_running() {
    for (size_t helper = 0; helper < pids_.size(); ++helper) {
        int status = 0;
        if (::waitpid(pids_[helper], &status, WNOHANG) == 0) continue;
        // Each exits when it loses the other, so the first to be reaped may not be the cause.
        // The server exits with 0 only once QEMU has begun to, which takes long on a busy host.
        const size_t other = helper == qemu_log ? file_server_log : qemu_log;
        const int patience_ms = helper == file_server_log && status == 0 ? 20'000 : 200;
        int theirs = 0;
        const bool was_other = !WIFSIGNALED(status) &&
                               reap_within(pids_[other], theirs, patience_ms) &&
                               blame(other, theirs) > blame(helper, status);
        throw Error("{}", was_other ? explain_end(other, theirs) : explain_end(helper, status));
    }
}

std::string HelperWatch::explain_end(size_t helper, int wait_status) {
    // Bounded, since the guest may go on writing.
    constexpr int most_reads = 64;
    for (Tail& log : logs_) {
        for (int i = 0; i < most_reads && log.file && sys::await_readable(log.file, 0); ++i)
            log.read();
    }
    // QEMU exits with 0 when its guest resets, which is how a panic ends.
    if (helper == qemu_log && wait_status == 0) {
        const Tail& console = logs_[console_log];
        if (const std::string cause = console.line_from("stockade: "); !cause.empty()) {
            return with_cause("the guest's init failed", cause);
        }
        const std::string panic = console.line_from("Kernel panic");
        return panic.empty() ? with_console("the guest has shut down")
                             : with_cause("the guest's kernel panicked", panic);
    }
    const bool was_killed = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL;
    return with_cause(
        fmt::format("{} ended with {}", helper_names[helper], sys::describe_exit(wait_status)),
        was_killed ? "" : logs_[helper].last_line());
}

}  // namespace stockade::vm
