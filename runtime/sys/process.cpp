#include "runtime/sys/process.hpp"

#include <linux/sched.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "runtime/sys/child_task.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::sys {
namespace {

std::string boot_id() {
    return std::string(text::trim(read_file(FdRef::cwd(), "/proc/sys/kernel/random/boot_id")));
}

// Field numbers in /proc/PID/stat, where 0 is the state that follows the name.
enum class StatField : size_t { flags = 6, start_time = 19 };

// Nothing if the process is gone.
std::optional<std::uint64_t> read_stat(pid_t pid, StatField field) {
    const std::string path = fmt::format("/proc/{}/stat", pid);
    const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    char line[1024];
    const ssize_t size = file ? ::read(file.get(), line, sizeof line) : -1;
    if (size < 0 && (errno == ENOENT || errno == ESRCH)) return std::nullopt;
    const std::string_view stat(line, check(size, "read '{}'", path));
    // The process chooses its name, so fields are counted from the last parenthesis.
    const auto fields = text::words(stat.substr(stat.rfind(')') + 1), " ");
    const auto index = static_cast<size_t>(field);
    if (fields.size() <= index) throw Error("{}: too few fields", path);
    return text::to_integer<std::uint64_t>(fields[index]);
}

// Gives the child its descriptors, and moves `report` above them.
void arrange_descriptors(const Command& command, FdRef& report) {
    const int count = std::max(static_cast<int>(command.descriptors.size()), 3);
    // All are first copied above the target numbers, since a source may have one of those.
    const auto copy_high = [&](FdRef fd) {
        return check(::fcntl(fd.get(), F_DUPFD_CLOEXEC, count), "copy a descriptor");
    };
    const int moved_report = copy_high(report);
    report = FdRef(moved_report);
    std::vector<int> sources;
    for (size_t i = 0; i < static_cast<size_t>(count); ++i) {
        const bool given = i < command.descriptors.size() && command.descriptors[i];
        sources.push_back(given ? copy_high(command.descriptors[i])
                                : copy_high(open_at(FdRef::cwd(), "/dev/null", O_RDWR)));
    }
    for (int i = 0; i < count; ++i) check(::dup2(sources[i], i), "copy a descriptor");
    if (!command.under_seccomp) close_descriptors(count, {&moved_report, 1});
}

void execute(const Command& command, FdRef& report) {
    if (command.dies_with_us) check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "follow the parent");
    if (command.new_session) check(::setsid(), "start a session");
    if (!command.directory.empty() && ::chdir(command.directory.c_str()) < 0 && errno != ENOENT) {
        throw SysError(errno, "enter '{}'", command.directory);
    }
    reset_signals();
    arrange_descriptors(command, report);
    const auto env = command.env ? text::c_strings(*command.env) : std::vector<char*>();
    const auto args = text::c_strings(command.args);
    check(::execve(command.path.c_str(), args.data(), command.env ? env.data() : environ), "exec");
}

// In the child: executes the program, or writes the error to `report`.
[[noreturn]] void run_command(const Command& command, FdRef report) noexcept {
    try {
        if (command.prepare != nullptr) command.prepare(command.prepare_context);
        try {
            execute(command, report);
        } catch (const SysError& error) {
            throw SysError(error.number(), "run '{}'", command.path);
        }
    } catch (const std::exception& error) {
        const std::string failure = encode_error(error);
        retry([&] { return ::write(report.get(), failure.data(), failure.size()); });
    }
    ::_exit(127);
}

}  // namespace

Process Process::open(pid_t pid) {
    const long fd = ::syscall(SYS_pidfd_open, pid, 0);
    // EINVAL and ENOENT: the number now belongs to a thread.
    if (fd < 0 && (errno == ESRCH || errno == EINVAL || errno == ENOENT)) return {};
    return {pid, Fd(static_cast<int>(check(fd, "open process {}", pid)))};
}

bool Process::signal(int number) const {
    const long result = ::syscall(SYS_pidfd_send_signal, pidfd_.get(), number, nullptr, 0);
    if (result < 0 && errno == ESRCH) return false;
    check(result, "send signal {} to process {}", number, pid_);
    return true;
}

bool Process::await_exit(int timeout_ms) const {
    return await_readable(pidfd_, timeout_ms);
}

int Process::reap() const {
    int status = 0;
    check(retry([&] { return ::waitpid(pid_, &status, __WALL); }), "wait for process {}", pid_);
    return status;
}

Fd Process::copy_descriptor(int number) const {
    const long fd = ::syscall(SYS_pidfd_getfd, pidfd_.get(), number, 0);
    return Fd(static_cast<int>(check(fd, "take a descriptor from process {}", pid_)));
}

bool Process::is_ending_without_exec() const {
    constexpr std::uint64_t exiting = 0x4;        // PF_EXITING
    constexpr std::uint64_t fork_no_exec = 0x40;  // PF_FORKNOEXEC
    const auto flags = read_stat(pid_, StatField::flags);
    return flags && (*flags & exiting) != 0 && (*flags & fork_no_exec) != 0;
}

bool Process::has_been_killed() const {
    std::string status;
    try {
        status = read_file(FdRef::cwd(), fmt::format("/proc/{}/status", pid_));
    } catch (const SysError& error) {
        if (error.number() != ENOENT && error.number() != ESRCH) throw;
    }
    // The kernel never takes SIGKILL out of the set that the threads share.
    const std::string pending(text::value_after(status, "ShdPnd:").value_or(""));
    return (std::strtoull(pending.c_str(), nullptr, 16) & (1U << (SIGKILL - 1))) != 0;
}

ProcessIdentity identify(pid_t pid) {
    const auto start_time = read_stat(pid, StatField::start_time);
    if (!start_time) throw SysError(ESRCH, "identify process {}", pid);
    return {pid, *start_time, boot_id()};
}

Process find_process(const ProcessIdentity& identity) {
    if (identity.pid <= 0) return {};
    // Opened first: a match afterwards proves that the pidfd is of the same process.
    Process process = Process::open(identity.pid);
    if (!process || process.await_exit(0)) return {};
    if (read_stat(identity.pid, StatField::start_time) != identity.start_time) return {};
    return boot_id() == identity.boot_id ? std::move(process) : Process();
}

Process fork_process(std::uint64_t clone_flags, FdRef cgroup) {
    int pidfd = -1;
    clone_args args{};
    args.flags = clone_flags | CLONE_PIDFD | (cgroup ? CLONE_INTO_CGROUP : 0);
    args.pidfd = reinterpret_cast<std::uintptr_t>(&pidfd);
    // With CLONE_PARENT the child inherits our exit signal, and clone3 refuses another.
    args.exit_signal = (clone_flags & CLONE_PARENT) != 0 ? 0 : SIGCHLD;
    args.cgroup = cgroup ? cgroup.get() : 0;
    // Only a cgroup needs clone3, which seccomp profiles deny since they cannot read its flags.
    const long pid =
        cgroup ? ::syscall(SYS_clone3, &args, sizeof args)
               : ::syscall(SYS_clone, args.flags | SIGCHLD, nullptr, &pidfd, nullptr, nullptr);
    if (check(pid, "fork") == 0) return {};
    return {static_cast<pid_t>(pid), Fd(pidfd)};
}

Process spawn(const Command& command) {
    Pipe report = make_pipe();
    Process child;
    if (command.cgroup || command.under_seccomp) {
        child = fork_process(0, command.cgroup);
        if (!child) run_command(command, report.writer);
    } else {
        // libc's fork, since a library's caller may have threads that hold the allocator's lock.
        const pid_t pid = check(::fork(), "fork for '{}'", command.path);
        if (pid == 0) run_command(command, report.writer);
        child = Process::open(pid);
    }
    report.writer.reset();
    if (const std::string failure = read_all(report.reader, "a pipe"); !failure.empty()) {
        child.reap();
        throw_encoded_error(failure);
    }
    return child;
}

Outcome run_program(const std::string& path, const std::vector<std::string>& args,
                    std::string_view input) {
    const Fd input_file = make_memory_file("input", input);
    Pipe output = make_pipe();
    const Process child = spawn(
        {.path = path, .args = args, .descriptors = {input_file, output.writer, output.writer}});
    output.writer.reset();
    std::string text = read_all(output.reader, path);
    return {child.reap(), std::move(text)};
}

std::optional<std::string> find_program(const std::string& name) {
    const char* path = std::getenv("PATH");
    const std::string folders = fmt::format(
        "{}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", path ? path : "");
    for (const std::string_view folder : text::words(folders, ":")) {
        std::string candidate = join_path(folder, name);
        if (folder.starts_with('/') && ::access(candidate.c_str(), X_OK) == 0) return candidate;
    }
    return std::nullopt;
}

int exit_code(int wait_status) {
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

std::string describe_exit(int wait_status) {
    if (!WIFSIGNALED(wait_status)) return fmt::format("exit status {}", WEXITSTATUS(wait_status));
    const char* name = ::sigabbrev_np(WTERMSIG(wait_status));
    return name != nullptr ? fmt::format("signal SIG{}", name)
                           : fmt::format("signal {}", WTERMSIG(wait_status));
}

void reset_signals() {
    // The raw call, since libc's refuses the two signals that it keeps for itself.
    constexpr size_t mask_size = 8;
    const std::uint64_t default_action[4] = {};
    for (int number = 1; number < NSIG; ++number) {
        if (number == SIGKILL || number == SIGSTOP) continue;
        check(::syscall(SYS_rt_sigaction, number, default_action, nullptr, mask_size),
              "reset signal {}", number);
    }
    const std::uint64_t none = 0;
    check(::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &none, nullptr, mask_size), "unblock signals");
}

void close_descriptors(int first, std::span<const int> keep) {
    std::vector<int> kept(keep.begin(), keep.end());
    std::ranges::sort(kept);
    for (const int fd : kept) {
        if (fd > first) check(::close_range(first, fd - 1, 0), "close descriptors");
        first = std::max(first, fd + 1);
    }
    check(::close_range(first, ~0U, 0), "close descriptors");
}

bool await_readable(FdRef file, int timeout_ms) {
    pollfd watch{file.get(), POLLIN, 0};
    return check(retry([&] { return ::poll(&watch, 1, timeout_ms); }), "poll") > 0;
}

}  // namespace stockade::sys
