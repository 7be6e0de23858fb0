// What the program starts with: environment, directory, descriptors and signals.
#include <sys/prctl.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "runtime/jail/layers/building.hpp"
#include "runtime/jail/layers/layers.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/passwd.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::jail::layers {
namespace {

std::optional<std::string_view> variable(const Program& program, std::string_view prefix) {
    const auto found = std::ranges::find_if(
        program.env, [&](const std::string& entry) { return entry.starts_with(prefix); });
    if (found == program.env.end()) return std::nullopt;
    return std::string_view(*found).substr(prefix.size());
}

void prepare_environment(const Plan& plan, Context& context) {
    const Program& program = *plan.program;
    if (!variable(program, "HOME=")) {
        const uid_t uid = plan.user ? plan.user->uid : ::getuid();
        context.home = "HOME=" + sys::home_directory(context.root, uid);
    }
    if (plan.root && plan.root->path.empty()) {
        // Engines rely on a missing cwd being made. Without a bundle it is a typing mistake.
        in_context("the working directory",
                   [&] { sys::open_in_root(context.root, program.cwd, O_PATH | O_DIRECTORY); });
    } else if (plan.root && program.cwd != "/") {
        const ExactModes exact_modes;
        in_context("process.cwd",
                   [&] { sys::make_directories_in_root(context.root, program.cwd); });
    }
    if (plan.umask) ::umask(*plan.umask);
}

// The directory may be open only to us or only to the user, so after EACCES it is tried again.
void enter_cwd_early(const Program& program, Context& context) {
    sys::check(::fchdir(context.root.get()), "enter the root");
    try {
        if (program.cwd != "/") {
            const Fd cwd = sys::open_in_root(context.root, program.cwd, O_PATH | O_DIRECTORY);
            sys::check(::fchdir(cwd.get()), "enter '{}'", program.cwd);
        }
        context.in_cwd = true;
    } catch (const SysError& error) {
        if (error.number() != EACCES) throw Error("process.cwd: {}", error.what());
    }
}

void close_host_descriptors(const Plan& plan, Context& context) {
    if (plan.program) {
        enter_cwd_early(*plan.program, context);
    } else {
        sys::check(::fchdir(context.root.get()), "enter the root");
    }
    context.root.reset();
    context.proc.reset();
    // A process that jails itself keeps what it has opened.
    if (!context.supervisor) return;
    const int preserved = plan.program ? plan.program->preserved_descriptors : 0;
    sys::close_descriptors(STDERR_FILENO + 1 + preserved, context.kept);
}

void prepare_signals(const Plan&, Context& context) {
    if (!context.supervisor) return;
    sys::reset_signals();
    if (context.supervision.barrier != nullptr) {
        // PID 1 gets only the signals that it handles, and `kill` must end a waiting container.
        for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
            std::signal(number, [](int received) { ::_exit(128 + received); });
        }
    }
    if (context.supervision.foreground) {
        sys::check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "follow the runtime");
    }
}

// 0, or the errno that execve would give.
int executable_error(const std::string& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) < 0) return errno;
    if (!S_ISREG(status.st_mode)) return EACCES;
    return ::faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) < 0 && errno == EACCES ? EACCES
                                                                                        : 0;
}

// Engines choose their exit status by the phrases in these errors.
std::string find_executable(const Program& program) {
    const std::string& name = program.file.empty() ? program.args.at(0) : program.file;
    if (name.find('/') != std::string::npos) {
        const int error = executable_error(name);
        if (error != 0) throw SysError(error, "exec: \"{}\"", name);
        return name;
    }
    for (const std::string_view folder :
         text::words(variable(program, "PATH=").value_or(""), ":")) {
        std::string path = sys::join_path(folder, name);
        if (executable_error(path) == 0) return path;
    }
    throw Error("exec: \"{}\": executable file not found in $PATH", name);
}

void find_program(const Plan& plan, Context& context) {
    const Program& program = *plan.program;
    if (!context.in_cwd) {
        sys::check(::chdir(program.cwd.c_str()), "process.cwd: enter '{}'", program.cwd);
    }
    // getcwd fails for a directory that cannot be reached from the root.
    char cwd[PATH_MAX];
    if (::getcwd(cwd, sizeof cwd) == nullptr) {
        throw Error("process.cwd: '{}' is outside the container's root", program.cwd);
    }
    context.program_path = find_executable(program);
}

}  // namespace

constexpr Layer environment{"environment", has_program, prepare_environment};

constexpr Layer descriptors{"descriptors", always, close_host_descriptors};

constexpr Layer signals{"signals", always, prepare_signals};

constexpr Layer program{"program", has_program, find_program};

}  // namespace stockade::jail::layers
