#include "runtime/library/run.hpp"

#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <csignal>

#include "runtime/jail/foreground.hpp"
#include "runtime/jail/reaper.hpp"
#include "runtime/jail/spawn.hpp"
#include "runtime/jail/terminal_job.hpp"
#include "runtime/library/compile.hpp"
#include "runtime/library/config.hpp"
#include "runtime/seccomp/syscalls.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::library {
namespace {

// The program's path is one inside the jail. Without a new root, this finds it in a bind's source.
std::string locate(const jail::Program& program, const JailReport& report) {
    const std::string& name = program.args.front();
    const auto in_source = [&](const std::string& path) {
        const std::string found = report.path_of(path);
        const bool bound = std::ranges::any_of(report.binds, [&](const JailReport::Bind& bind) {
            return sys::is_within(found, bind.path);
        });
        return bound && ::access(found.c_str(), F_OK) == 0 ? found : std::string();
    };
    if (name.find('/') != std::string::npos) {
        return in_source(sys::clean_path(name.starts_with('/') ? name : program.cwd + '/' + name));
    }
    for (const std::string& entry : program.env) {
        if (!entry.starts_with("PATH=")) continue;
        for (const auto folder : text::words(std::string_view(entry).substr(5), ":")) {
            if (auto found = in_source(sys::join_path(folder, name)); !found.empty()) return found;
        }
    }
    return {};
}

void write_report(FdRef file, const JailReport& report) {
    if (file) sys::write_all(file, report.to_json(), "the report");
}

[[noreturn]] void run_unjailed(const JailConfig& config, const jail::Program& program,
                               FdRef report_file) {
    const JailReport report = report_switched_off(config);
    write_report(report_file, report);
    log::flush_warnings();
    std::string file = locate(program, report);
    if (file.empty()) file = program.args.front();
    if (program.cwd != "/") {
        sys::check(::chdir(report.path_of(program.cwd).c_str()), "enter '{}'", program.cwd);
    }
    ::execvpe(file.c_str(), text::c_strings(program.args).data(),
              text::c_strings(program.env).data());
    throw SysError(errno, "exec {}", file);
}

// A jailed child that waits before executing its program.
class Jailed : jail::Supervision {
public:
    Jailed(Compiled compiled, const JailSetups& setups)
        : compiled_(std::move(compiled)), setups_(setups) {
        waits_after_mounts = !setups.empty();
        foreground = true;
        lenient = true;
        if ((compiled_.plan.namespaces.create & CLONE_NEWPID) != 0) reaper_.emplace();
        spawned_.emplace(compiled_.plan, static_cast<Supervision&>(*this));
    }

    int run(const JailConfig& config, FdRef report_file) {
        write_report(report_file, conclude(config, compiled_, spawned_->report()));
        log::flush_warnings();
        using Signals = jail::Foreground::Signals;
        jail::Foreground relay(has_terminal() ? Signals::to_session_leader : Signals::as_shell_job);
        relay.attach(spawned_->take_terminal());

        spawned_->release();
        const sys::Process& process = spawned_->process();
        Undo end([&] {
            process.signal(SIGKILL);
            process.reap();
        });
        for (const auto& setup : setups_) setup->on_started();
        const int status = relay.await(process.pid(), listener_, [&] { return serve_listener(); });
        end.commit();
        return sys::exit_code(status);
    }

private:
    void before_forking() const override {
        if (reaper_) reaper_->start();
    }

    void before_launch(const std::string& /*home*/) const override {
        if (has_terminal()) jail::fork_terminal_job();
    }

    std::vector<std::string> find_masks() override {
        std::vector<std::string> paths;
        for (const auto& setup : setups_) {
            for (std::string& path : setup->find_masks()) paths.push_back(std::move(path));
        }
        return paths;
    }

    void on_mounted(const sys::Process& jailed) override {
        for (const auto& setup : setups_) setup->on_mounted(jailed);
    }

    void on_listener(const sys::Process&, std::string_view filter, FdRef listener) override {
        if (!compiled_.quiet_filter || filter != compiled_.quiet_filter->name) {
            for (const auto& setup : setups_) setup->on_listener(filter, listener);
            return;
        }
        listener_ = Fd(sys::check(::fcntl(listener.get(), F_DUPFD_CLOEXEC, 0), "keep a listener"));
    }

    bool has_terminal() const { return compiled_.plan.program->terminal.has_value(); }

    // Returns the listener, until no process uses its filter any more.
    FdRef serve_listener() {
        pollfd watch{listener_.get(), POLLIN, 0};
        ::poll(&watch, 1, 0);
        if ((watch.revents & POLLIN) != 0) refuse_blocked_call();
        return (watch.revents & POLLHUP) != 0 ? FdRef() : FdRef(listener_);
    }

    // The caller may have died meanwhile, so neither request's failure matters.
    void refuse_blocked_call() {
        seccomp_notif call{};
        if (::ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) return;
        // Each call is logged once. The list has a limit, since the program decides what it calls.
        constexpr size_t most_names = 1024;
        std::string name = seccomp::Abi::of(call.data.arch).name_of(call.data.nr);
        if (named_.size() < most_names && std::ranges::count(named_, name) == 0) {
            log::debug("blocked syscall: {}", name);
            named_.push_back(std::move(name));
        }
        seccomp_notif_resp answer{.id = call.id, .error = -EPERM};
        ::ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }

    Compiled compiled_;
    const JailSetups& setups_;
    Fd listener_;
    std::vector<std::string> named_;
    std::optional<jail::Reaper> reaper_;  // It can exit only after the child is reaped.
    std::optional<jail::Spawned> spawned_;
};

// A program that names /proc/self/exe as its interpreter would be run from our own file, and could
// then change that. Landlock prevents it by letting only the jail's own files be executed.
void keep_execution_inside(jail::Plan& plan) {
    namespace ll = sys::landlock;
    if (!plan.root || needs_sealed_executable()) return;
    // Any ruleset on files forbids moving them between folders, unless it allows that.
    constexpr ll::Access access = ll::execute | ll::refer;
    plan.landlock.push_back({.origin = "the jail",
                             .kernel_abi = ll::kernel_abi(),
                             .handled = {.files = access},
                             .paths = {{.path = "/", .access = access, .word = "/"}}});
}

bool has_listener(const seccomp::Filter& filter) {
    return (filter.flags & SECCOMP_FILTER_FLAG_NEW_LISTENER) != 0;
}

Compiled prepare(const JailConfig& config, const Obstacles& obstacles, const Command& command) {
    Compiled compiled = compile(config, obstacles, command);
    refuse_shortfalls(config, compiled);
    keep_execution_inside(compiled.plan);
    if (!compiled.plan.root) {
        jail::Program& program = *compiled.plan.program;
        program.file = locate(program, compiled.report);
        program.cwd = compiled.report.path_of(program.cwd);
    }
    return compiled;
}

Compiled extend(Compiled compiled, const JailSetups& setups) {
    for (const auto& setup : setups) setup->adjust(compiled.plan);
    // A process can have only one listener, and a setup's matters more than the debug log.
    std::vector<seccomp::Filter>& filters = compiled.plan.filters;
    if (compiled.quiet_filter && std::ranges::count_if(filters, has_listener) > 1) {
        log::debug("blocked system calls are not named, since the seccomp listener is taken");
        *std::ranges::find(filters, compiled.quiet_filter->name, &seccomp::Filter::name) =
            *compiled.quiet_filter;
    }
    return compiled;
}

}  // namespace

bool needs_sealed_executable() {
    namespace ll = sys::landlock;
    return (ll::rights_of(ll::kernel_abi()).files & ll::refer) == 0;
}

int run_jailed(const JailConfig& config, Command command, FdRef report_file,
               const JailSetups& setups) {
    if (is_switched_off(config)) run_unjailed(config, command.program, report_file);
    command.name_blocked = log::debugging();

    // Most hosts allow every namespace, so the host is examined only after a failure.
    Compiled full_jail = prepare(config, {}, command);
    std::optional<Jailed> jailed;
    try {
        jailed.emplace(extend(std::move(full_jail), setups), setups);
    } catch (const Error&) {
        const Obstacles obstacles = find_obstacles();
        if (obstacles == Obstacles{}) throw;
        jailed.emplace(extend(prepare(config, obstacles, command), setups), setups);
    }
    const int exit_code = jailed->run(config, report_file);
    jailed.reset();
    for (const auto& setup : setups) setup->on_exit(exit_code);
    return exit_code;
}

}  // namespace stockade::library
