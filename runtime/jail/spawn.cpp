// The supervisor's side of a jail's set-up. The children's side is in children.cpp.
#include "runtime/jail/spawn.hpp"

#include <sched.h>

#include <algorithm>
#include <csignal>

#include "runtime/jail/children.hpp"
#include "runtime/jail/overlay.hpp"
#include "runtime/jail/pipeline.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/id_maps.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/mount.hpp"
#include "runtime/sys/netlink.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/thread.hpp"

namespace stockade::jail {
namespace {

using Kind = Message::Kind;

Fd open_of(const sys::Process& process, std::string_view file, int flags) {
    return sys::open_at(FdRef::cwd(), fmt::format("/proc/{}/{}", process.pid(), file), flags);
}

// Opened in the child's mount namespace, whose copy of the mount has its flags locked.
Fd open_source(const sys::Process& child, const std::string& path) {
    return sys::open_in_root(open_of(child, "root", O_PATH), path, O_PATH);
}

// Only the owner of the source's filesystem may map its ids, and the jail is not that.
void map_ids(const sys::Process& child, const Mount& mount, FdRef tree) {
    using enum sys::Depth;
    const Mount::IdMapping& mapping = mount.id_mapping.value();
    const Fd user_namespace = mapping.maps.uids.empty() ? open_of(child, "ns/user", O_RDONLY)
                                                        : sys::make_user_namespace(mapping.maps);
    sys::set_id_mapping(tree, user_namespace, mapping.recursive ? recursive : single);
}

void move_net_devices(const Plan& plan, const sys::Process& jailed) {
    for (const NetDevice& device : plan.net_devices) {
        in_context(fmt::format("linux.netDevices.{}", device.host_name), [&] {
            sys::move_interface(device.host_name, open_of(jailed, "ns/net", O_RDONLY), device.name);
        });
    }
}

// Programs reopen /dev/stdout, which only a pipe's owner may. Files and devices of the host keep
// their owner, and so does a pipe that we may not chown.
void chown_pipes(const sys::Process& jailed) {
    std::optional<uid_t> owner;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
        const struct stat stream = sys::status_of(FdRef(fd));
        if (!S_ISFIFO(stream.st_mode)) continue;
        if (!owner) owner = sys::status_of(open_of(jailed, ".", O_PATH)).st_uid;
        if (stream.st_uid != *owner && ::fchown(fd, *owner, static_cast<gid_t>(-1)) < 0) {
            log::debug("descriptor {} keeps its owner: {}", fd, describe_errno(errno));
        }
    }
}

}  // namespace

Spawned::Child::~Child() {
    if (!process || !needs_killing) return;
    log::attempt([this] {
        channel = {};
        process.signal(SIGKILL);
        // A frozen process cannot exit yet. It is thawed when its cgroup is removed.
        constexpr int timeout_ms = 2000;
        if (process.await_exit(timeout_ms)) reap();
    });
}

int Spawned::Child::reap() {
    needs_killing = false;
    return process.reap();
}

Spawned::Spawned(const Plan& plan, Supervision& supervision)
    : plan_(plan), supervision_(supervision) {
    for (const Note& note : plan.notes) {
        if (note.warn) log::warn("{}", note.text);
    }
    // The spec wants this affinity set before the cgroup is joined, which the fork itself may do.
    if (!plan.scheduling.initial_cpus.empty()) sys::set_cpu_affinity(plan.scheduling.initial_cpus);

    if (needs_only_one_fork(plan, supervision)) {
        fork_child(jailed_, CLONE_NEWPID, {});
        supervision.on_forked(jailed_.process);
    } else {
        fork_through_setup();
    }

    serve(jailed_, Kind::confined);
    verify_confinement();
    if (inherits_streams(plan)) chown_pipes(jailed_.process);
}

void Spawned::fork_child(Child& child, int namespaces, Channel next) {
    sys::SocketPair link = sys::make_socket_pair();
    child.process = sys::fork_process(namespaces, supervision_.cgroup);
    if (!child.process) {
        link.first.reset();
        jailed_.channel = {};
        run_children(plan_, supervision_, Channel(std::move(link.second)), std::move(next));
    }
    child.channel = Channel(std::move(link.first));
    if (supervision_.waits_before_setup) {
        supervision_.on_setup_started(child.process);
        child.channel.send_go();
    }
    if ((plan_.namespaces.create & CLONE_NEWUSER) == 0) find_masks();
}

// Called once the child has its id maps, if it needs any. It then works without us for a while.
void Spawned::find_masks() {
    if (!plan_.root || !plan_.root->asks_for_masks) return;
    masks_ = sys::make_memory_file("masks", text::join(supervision_.find_masks(), {"\0", 1}));
}

void Spawned::fork_through_setup() {
    // Each child has its own channel, so that their messages need no ordering.
    sys::SocketPair link = sys::make_socket_pair();
    jailed_.channel = Channel(std::move(link.first));
    Child setup;
    fork_child(setup, 0, Channel(std::move(link.second)));
    Message forked = serve(setup, Kind::forked);
    jailed_.process = sys::Process(forked.value, std::move(forked.attached));
    supervision_.on_forked(jailed_.process);
    // Until it is reaped it would count against the jail's limit on processes.
    setup.reap();
}

void Spawned::release() {
    jailed_.channel.send_go();
    // The channel is closed on exec, so end-of-file means that the program runs.
    while (supervision_.barrier == nullptr) {
        auto message = jailed_.channel.receive();
        if (!message) break;
        handle(jailed_, *message);
    }
    jailed_.needs_killing = false;
}

Message Spawned::serve(Child& child, Kind last) {
    for (;;) {
        supervision_.before_listening(child.channel.fd());
        auto message = child.channel.receive();
        if (!message) throw_unexpected_exit(child);
        if (message->kind == last) return std::move(*message);
        handle(child, *message);
    }
}

void Spawned::handle(const Child& child, Message& message) {
    switch (message.kind) {
        case Kind::need_maps:
            in_context("user-namespace", [&] {
                sys::write_id_maps(std::to_string(child.process.pid()), plan_.namespaces.maps);
            });
            child.channel.send_go();
            return find_masks();
        case Kind::need_masks:
            return child.channel.send_go(std::exchange(masks_, {}));
        case Kind::need_source:
            return child.channel.send_go(open_source(child.process, message.text));
        case Kind::need_id_mapping: {
            const Mount& mount = plan_.root.value().mounts.at(message.value);
            in_context(mount.origin, [&] { map_ids(child.process, mount, message.attached); });
            return child.channel.send_go();
        }
        case Kind::need_overlay:
            return child.channel.send_go(make_overlay(plan_.root.value().overlay.value()));
        case Kind::need_volume: {
            const Mount& mount = plan_.root.value().mounts.at(message.value);
            return child.channel.send_go(
                in_context(fmt::format("the volume '{}'", mount.destination),
                           [&] { return make_overlay(mount.overlay.value()); }));
        }
        case Kind::listener:
            if (!message.attached) message.attached = child.process.copy_descriptor(message.value);
            supervision_.on_listener(child.process, message.text, message.attached);
            return child.channel.send_go();
        case Kind::mounted:
            move_net_devices(plan_, child.process);
            supervision_.on_mounted(child.process);
            return child.channel.send_go();
        case Kind::terminal:
            terminal_ = std::move(message.attached);
            return;
        case Kind::status:
            status_file_ = std::move(message.attached);
            return;
        case Kind::pinned:
            return supervision_.on_pinned(message.attached);
        case Kind::skipped: {
            const size_t end = message.text.find('\n');
            return report_.record(message.text.substr(0, end), Report::Outcome::skipped,
                                  message.text.substr(end + 1));
        }
        case Kind::log:
            return log::write(static_cast<log::Level>(message.value), message.text);
        case Kind::failed:
            throw Error("{}", message.text);
        default:
            throw Error("unexpected message {} from the container", static_cast<int>(message.kind));
    }
}

void Spawned::throw_unexpected_exit(Child& child) {
    // It may have closed its channel without exiting.
    constexpr int timeout_ms = 2000;
    if (!child.process.await_exit(timeout_ms)) throw Error("the container's set-up fell silent");
    const int status = child.reap();
    std::string cause = supervision_.explain_exit();
    // If the filter denies exit too, libc crashes the process instead.
    const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (signal == SIGSYS || (signal == SIGSEGV && !plan_.filters.empty())) {
        cause = "its seccomp profile must allow read, write, close and execve";
        if (!plan_.no_new_privs) cause += ", and capset without noNewPrivileges";
    }
    throw Error("the container's process ended during set-up with {}{}{}",
                sys::describe_exit(status), cause.empty() ? "" : ": ", cause);
}

void Spawned::verify_confinement() {
    const std::string status = sys::read_all(status_file_, "the container's status");
    status_file_.reset();
    verify(plan_, sys::parse_thread_status(status), report_);
    for (const Report::Entry& entry : report_.layers) {
        if (entry.outcome == Report::Outcome::failed && !supervision_.lenient) {
            throw Error("{}: verification failed: {}", entry.layer, entry.reason);
        }
    }
}

}  // namespace stockade::jail
