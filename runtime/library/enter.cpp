// The calls by which a process confines itself.
#include "runtime/jail/enter.hpp"

#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "runtime/library/compile.hpp"
#include "runtime/library/config.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/procfs.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/thread.hpp"

namespace stockade {
namespace {

// The state that enter_jail keeps for later calls. It is written while the process has one thread.
struct Entered {
    bool switched_off = false;
    std::optional<seccomp::Filter> deferred_filter;
};

Entered& entered() {
    static Entered state;
    return state;
}

bool is_switched_off() {
    return entered().switched_off || library::is_switched_off({});
}

// From a directory that is already open, ".." leads out of any new root.
void find_open_directories(library::Compiled& compiled) {
    if (!compiled.plan.root) return;
    const std::vector<std::string> names =
        sys::list_directory(sys::open_directory(FdRef::cwd(), "/proc/self/fd"));
    for (const std::string& name : names) {
        struct stat status{};
        if (::fstat(text::to_integer<int>(name).value_or(-1), &status) < 0) continue;
        if (!S_ISDIR(status.st_mode)) continue;
        const std::string reason = fmt::format(
            "descriptor {} is a directory of the host; close it before entering the jail", name);
        compiled.report.layers.push_back({"descriptors", JailReport::Outcome::failed, reason});
        compiled.shortfalls.push_back("a way out: " + reason);
        return;
    }
}

library::Compiled prepare(const JailConfig& config, const library::Obstacles& obstacles) {
    library::Compiled compiled = library::compile(config, obstacles);
    find_open_directories(compiled);
    library::refuse_shortfalls(config, compiled);
    return compiled;
}

JailReport apply(const JailConfig& config, const library::Compiled& compiled) {
    return library::conclude(config, compiled, jail::enter(compiled.plan));
}

// No layer can be undone, so the jail is first tried in a child.
library::Compiled try_in_child(const JailConfig& config) {
    library::Compiled compiled = prepare(config, {});
    const auto trial = [&] { return sys::failure_in_child([&] { apply(config, compiled); }); };
    std::string failure = trial();
    if (!failure.empty()) {
        compiled = prepare(config, library::find_obstacles());
        failure = trial();
    }
    if (!failure.empty()) throw Error("{}", failure);
    return compiled;
}

}  // namespace

JailReport enter_jail(const JailConfig& config) {
    jail::require_one_thread();
    if (library::is_switched_off(config)) {
        entered().switched_off = true;
        return library::report_switched_off(config);
    }
    const library::Compiled compiled = try_in_child(config);
    entered() = {.deferred_filter = compiled.deferred_filter};
    return apply(config, compiled);
}

std::optional<JailReport> enter_jail_from_parent() {
    const auto config = read_jail_config();
    if (!config) return std::nullopt;
    return enter_jail(*config);
}

void apply_process_filter() {
    if (entered().switched_off) return;
    const auto& filter = entered().deferred_filter;
    if (!filter) throw Error("no filter is waiting: enter the jail with defer_filter first");
    sys::load_seccomp_filter(filter->program, filter->flags | SECCOMP_FILTER_FLAG_TSYNC);
}

void confine_thread(Profile profile, const std::vector<std::string>& extra_syscalls) {
    const seccomp::Filter filter =
        seccomp::builtin_filter(library::builtin_of(profile), {.extra_syscalls = extra_syscalls});
    if (is_switched_off()) {
        // enter_jail has said so already, if the program called it.
        if (!entered().switched_off) library::report_switched_off({});
        return;
    }
    sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
    sys::load_seccomp_filter(filter.program, filter.flags);
}

}  // namespace stockade
