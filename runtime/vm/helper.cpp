#include "runtime/vm/helper.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>

#include <csignal>

#include "runtime/jail/enter.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::vm {
namespace {

// The first byte of each message from the helper's process. Its execve closes the channel.
constexpr char pids_follow = '+';
constexpr char error_follows = '-';

// Returns the new number of `channel`.
int arrange_descriptors(const Helper& helper, FdRef channel) {
    const int count = static_cast<int>(helper.descriptors.size());
    // Everything moves out of the way first, since a source may sit where another belongs.
    const auto lift = [&](FdRef fd) {
        return sys::check(::fcntl(fd.get(), F_DUPFD_CLOEXEC, count), "copy a descriptor");
    };
    const int lifted = lift(channel);
    std::vector<int> sources;
    sources.reserve(helper.descriptors.size());
    for (const FdRef each : helper.descriptors) sources.push_back(lift(each));
    for (int i = 0; i < count; ++i) sys::check(::dup2(sources[i], i), "copy a descriptor");
    sys::close_descriptors(count, {&lifted, 1});
    return lifted;
}

// A service manager stops a container by signalling its whole cgroup, and means the program.
void block_stop_signals() {
    sys::reset_signals();
    sigset_t stops;
    ::sigemptyset(&stops);
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) ::sigaddset(&stops, number);
    sys::check(::sigprocmask(SIG_BLOCK, &stops, nullptr), "block signals");
}

void become(const Helper& helper, FdRef& channel) {
    // The host's procfs knows us by the host's number.
    const std::string pid = sys::read_link(FdRef::cwd(), "/proc/self");
    sys::send_message(channel, fmt::format("{}{} {}", pids_follow, pid, ::getpid()));
    sys::check(::setsid(), "start a session");
    block_stop_signals();
    if (helper.prepare) helper.prepare();
    channel = FdRef(arrange_descriptors(helper, channel));
    for (const jail::Report::Entry& entry : jail::enter(helper.plan).layers) {
        if (entry.outcome != jail::Report::Outcome::failed) continue;
        throw Error("{}: verification failed: {}", entry.layer, entry.reason);
    }
    char* const no_variables[] = {nullptr};
    const int failure = sys::execute(helper.path.c_str(), text::c_strings(helper.args).data(),
                                     no_variables, helper.cookie);
    throw SysError(failure, "run '{}'", helper.path);
}

// The first fork enters the PID namespace. The second leaves an orphan for the stand-in to adopt.
[[noreturn]] void run_children(const Helper& helper, const Placement& placement, FdRef channel) {
    log::divert([](void*, log::Level, std::string_view) {}, nullptr);
    try {
        char go[1];
        if (sys::receive_message(channel, go).size == 0) ::_exit(1);
        placement.join();
        enter_namespaces(placement.stand_in, CLONE_NEWPID);
        if (const sys::Process child = sys::fork_process()) ::_exit(sys::exit_code(child.reap()));
        if (!sys::fork_process()) become(helper, channel);
    } catch (const std::exception& error) {
        const std::string message = error_follows + std::string(error.what());
        ::_exit(::write(channel.get(), message.data(), message.size()) < 0 ? 2 : 1);
    }
    ::_exit(0);
}

}  // namespace

StartedHelper start_helper(const Helper& helper, const Placement& placement) {
    sys::SocketPair link = sys::make_socket_pair();
    const sys::Process child = sys::fork_process(0, placement.cgroup);
    if (!child) {
        link.first.reset();
        run_children(helper, placement, link.second);
    }
    link.second.reset();
    if (placement.adopt) placement.adopt(child);
    sys::send_message(link.first, "g");
    const int status = child.reap();

    StartedHelper started;
    for (char buffer[4096]; const size_t size = sys::receive_message(link.first, buffer).size;) {
        const std::string_view message(buffer + 1, size - 1);
        if (buffer[0] == error_follows) throw Error("{}", message);
        const auto pids = text::words(message);
        started = {text::to_integer<pid_t>(pids.at(0)).value(),
                   text::to_integer<pid_t>(pids.at(1)).value()};
    }
    if (started.pid == 0) throw Error("its set-up ended with {}", sys::describe_exit(status));
    return started;
}

jail::Mount read_only_bind(std::string source, std::string destination) {
    constexpr auto inert = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
    return {.kind = jail::Mount::Kind::bind,
            .origin = source,
            .source = std::move(source),
            .destination = std::move(destination),
            .flags = MS_REC,
            .recursive_attributes = {.set = inert}};
}

jail::Plan helper_plan(const std::string& program) {
    jail::Plan plan{.no_new_privs = true};
    plan.namespaces.create = CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
    jail::Root& root = plan.root.emplace(jail::Root{.read_only = true});
    std::vector<std::string> paths{"/usr", "/lib", "/lib64", "/etc/ld.so.cache"};
    // A program in PREFIX/bin finds its libraries and data in PREFIX.
    if (!sys::is_within(program, "/usr")) {
        const std::string prefix = sys::parent_of(sys::parent_of(program));
        paths.push_back(program);
        for (const char* name : {"lib", "lib64", "share/qemu"}) {
            if (prefix != "/") paths.push_back(sys::join_path(prefix, name));
        }
    }
    for (const std::string& path : paths) {
        if (::access(path.c_str(), F_OK) == 0) root.mounts.push_back(read_only_bind(path, path));
    }
    return plan;
}

void enter_namespaces(const sys::Process& process, int types) {
    const auto privilege =
        sys::current_capabilities().effective & sys::capability_bit(CAP_SYS_ADMIN);
    sys::check(::setns(process.pidfd().get(), types | (privilege == 0 ? CLONE_NEWUSER : 0)),
               "enter the container");
}

}  // namespace stockade::vm
