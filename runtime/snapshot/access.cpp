#include "runtime/snapshot/access.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/passwd.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::snapshot {
namespace {

using Table = std::vector<std::vector<std::string>>;

// A static program cannot use NSS, so these are the files themselves.
Table read_colon_table(const std::string& path) {
    const std::string content = sys::read_file_if_exists(FdRef::cwd(), path).value_or("");
    Table rows;
    for (const std::string_view line : text::words(content, "\n")) {
        const auto fields = text::split(line, ':');
        if (fields.size() >= 3) rows.emplace_back(fields.begin(), fields.end());
    }
    return rows;
}

// `kind` is "uid" or "gid".
void map_ids(pid_t child, const std::string& kind, unsigned own_id) {
    const std::string uid = std::to_string(::geteuid());
    const std::string passwd = sys::read_file_if_exists(FdRef::cwd(), "/etc/passwd").value_or("");
    const std::string name = sys::find_user_name(passwd, ::geteuid()).value_or(uid);
    const std::string own = std::to_string(own_id);
    const std::string tool = "new" + kind + "map";
    std::vector<std::string> args{tool, std::to_string(child), own, own, "1"};
    const size_t own_only = args.size();
    for (const auto& row : read_colon_table("/etc/sub" + kind)) {
        if (row[0] == uid || row[0] == name) args.insert(args.end(), {row[1], row[1], row[2]});
    }
    if (const auto path = sys::find_program(tool); path && args.size() > own_only) {
        // It fails under no_new_privs, where containers cannot have had those ids either.
        if (sys::run_program(*path, args).wait_status == 0) return;
    }
    const Fd proc = sys::open_directory(FdRef::cwd(), fmt::format("/proc/{}", child));
    if (kind == "gid") sys::write_control(proc, "setgroups", "deny");
    sys::write_control(proc, kind + "_map", fmt::format("{0} {0} 1", own));
}

[[noreturn]] void serve(const std::function<std::string()>& work, FdRef go, FdRef answer) {
    std::string result;
    int status = 0;
    try {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (sys::read_all(go, "a pipe").empty()) ::_exit(1);
        result = work();
        log::release_warnings();
    } catch (const std::exception& error) {
        result = error.what();
        status = 1;
    }
    ::_exit(log::attempt([&] { sys::write_all(answer, result, "a pipe"); }) ? status : 1);
}

}  // namespace

std::string ask_with_file_access(const std::function<std::string()>& work) {
    constexpr int dac_override = 1;
    const sys::CapabilityMask held = sys::current_capabilities().effective;
    if ((held & sys::capability_bit(dac_override)) != 0) return work();

    sys::Pipe go = sys::make_pipe();
    sys::Pipe answer = sys::make_pipe();
    const sys::Process child = sys::fork_process(CLONE_NEWUSER);
    if (!child) {
        go.writer.reset();
        serve(work, go.reader, answer.writer);
    }
    answer.writer.reset();
    Undo stop([&] {
        child.signal(SIGKILL);
        child.reap();
    });
    map_ids(child.pid(), "uid", ::geteuid());
    map_ids(child.pid(), "gid", ::getegid());
    sys::write_all(go.writer, "1", "a pipe");
    go.writer.reset();
    std::string result = sys::read_all(answer.reader, "a pipe");
    stop.commit();
    const int status = child.reap();
    if (status == 0) return result;
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGPIPE) ::raise(SIGPIPE);
    if (result.empty()) result = "the work on the files ended with " + sys::describe_exit(status);
    throw Error("{}", result);
}

void with_file_access(const std::function<void()>& work) {
    ask_with_file_access([&] {
        work();
        return std::string();
    });
}

}  // namespace stockade::snapshot
