#include <grp.h>
#include <linux/magic.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include <algorithm>

#include "runtime/jail/children.hpp"
#include "runtime/jail/layers/layers.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/id_maps.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::jail::layers {
namespace {

constexpr int outer_types = CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
constexpr int inner_types = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWPID | CLONE_NEWTIME;

bool joins_any(const Plan& plan) {
    return !plan.namespaces.join.empty() || plan.namespaces.enter != 0;
}

const sys::NamespaceKind& kind_of(int type) {
    return *std::ranges::find(sys::namespace_kinds, type, &sys::NamespaceKind::flag);
}

void set_dumpable(bool dumpable) {
    sys::check(::prctl(PR_SET_DUMPABLE, dumpable ? 1 : 0), "set the dumpable flag");
}

void become_undumpable(const Plan& plan, Context& context) {
    // Afterwards our files in procfs belong to the host's root.
    if (!plan.namespaces.clock_offsets.empty()) {
        context.clock_offsets = sys::open_at(context.proc, "self/timens_offsets", O_WRONLY);
    }
    // An ordinary user could not exec into an undumpable container. If it joins no namespace, no
    // other container can inspect it, so it may stay dumpable.
    context.privileged_supervisor = ::geteuid() == 0;
    context.dumpable = !context.privileged_supervisor && !joins_any(plan);
    if (!context.dumpable) set_dumpable(false);
}

// Files can only be made by an identity that the user namespace maps: root, or else the user.
void take_mapped_identity(const Plan& plan, const Context& context) {
    const User fallback = plan.user.value_or(User{::getuid(), ::getgid()});
    if (::setresgid(0, 0, 0) < 0) {
        if (errno != EINVAL) throw SysError(errno, "become group 0");
        sys::check(::setresgid(fallback.gid, fallback.gid, fallback.gid), "become group {}",
                   fallback.gid);
    }
    if (::setresuid(0, 0, 0) < 0) {
        if (errno != EINVAL) throw SysError(errno, "become user 0");
        sys::check(::setresuid(fallback.uid, fallback.uid, fallback.uid), "become user {}",
                   fallback.uid);
    }
    // A change of identity resets the flag.
    set_dumpable(context.dumpable);
}

Fd open_namespace(const Namespaces::Existing& existing, const Context& context) {
    // Opening anything else could block or have side effects.
    const Fd place = sys::open_at(FdRef::cwd(), existing.path, O_PATH);
    if (sys::filesystem_type(place) == NSFS_MAGIC) {
        Fd file = sys::open_at(context.proc, fmt::format("self/fd/{}", place.get()), O_RDONLY);
        if (::ioctl(file.get(), NS_GET_NSTYPE) == existing.type) return file;
    }
    throw Error("'{}' is not a {} namespace", existing.path, kind_of(existing.type).file);
}

// Records that we must end up in namespace `id`. Returns false if we are in it already.
bool expect_to_join(Context& context, const sys::NamespaceKind& kind, ino_t id) {
    context.namespace_checks.push_back({kind, id, true});
    return sys::namespace_id(context.proc, "self", kind) != id;
}

void join_by_path(const std::vector<Namespaces::Existing>& all, const Plan& plan,
                  Context& context) {
    struct Pending {
        const Namespaces::Existing* existing;
        Fd file;
    };
    // All are opened first, since joining one changes what the other paths mean.
    std::vector<Pending> pending;
    for (const Namespaces::Existing& existing : all) {
        Fd file = open_namespace(existing, context);
        if (expect_to_join(context, kind_of(existing.type), sys::status_of(file).st_ino)) {
            pending.push_back({&existing, std::move(file)});
        }
    }
    // The host's namespaces need the host's privilege, which joining the user namespace ends.
    // An ordinary user gains the privilege for the others only by joining it.
    std::erase_if(pending, [](const Pending& each) {
        return each.existing->type != CLONE_NEWUSER && ::setns(each.file.get(), 0) == 0;
    });
    const auto is_user = [](const Pending& each) { return each.existing->type == CLONE_NEWUSER; };
    std::ranges::partition(pending, is_user);
    for (const Pending& each : pending) {
        sys::check(::setns(each.file.get(), 0), "join '{}'", each.existing->path);
        if (is_user(each)) take_mapped_identity(plan, context);
    }
}

// A pidfd stands for the main thread, which has no namespaces once it has exited.
void enter_through_thread(const std::string& thread, const Plan& plan, Context& context) {
    std::vector<Namespaces::Existing> all;
    for (const sys::NamespaceKind& kind : sys::namespace_kinds) {
        if ((plan.namespaces.enter & kind.flag) == 0) continue;
        all.push_back({kind.flag, fmt::format("/proc/{}/ns/{}", thread, kind.file)});
    }
    join_by_path(all, plan, context);
    // If the process is still there, its PID has not been reused, so the paths were its own.
    if (context.supervision.running->await_exit(0)) throw Error("container not running");
}

void enter_running(const Plan& plan, Context& context) {
    const sys::Process& running = *context.supervision.running;
    const std::string pid = std::to_string(running.pid());
    if (const std::string thread = sys::live_thread(context.proc, running.pid()); thread != pid) {
        return enter_through_thread(thread, plan, context);
    }
    int types = 0;
    for (const sys::NamespaceKind& kind : sys::namespace_kinds) {
        if ((plan.namespaces.enter & kind.flag) == 0) continue;
        if (expect_to_join(context, kind, sys::namespace_id(context.proc, pid, kind))) {
            types |= kind.flag;
        }
    }
    // With a pidfd, setns enters all at once, and a reused PID cannot mislead it.
    if (types != 0) sys::check(::setns(running.pidfd().get(), types), "enter the container");
    if ((types & CLONE_NEWUSER) != 0) take_mapped_identity(plan, context);
}

void join(const Plan& plan, Context& context) {
    if (context.supervision.running != nullptr) {
        enter_running(plan, context);
    } else {
        join_by_path(plan.namespaces.join, plan, context);
    }
}

void create(int types, Context& context) {
    for (const sys::NamespaceKind& kind : sys::namespace_kinds) {
        if ((types & kind.flag) == 0) continue;
        context.namespace_checks.push_back(
            {kind, sys::namespace_id(context.proc, "self", kind), false});
    }
    sys::check(::unshare(types), "make namespaces");
}

void create_inner(const Plan& plan, Context& context) {
    int types = plan.namespaces.create & inner_types;
    if (needs_only_one_fork(plan, context.supervision)) {
        if (::getpid() != 1) throw Error("the process is in the wrong pid namespace");
        types &= ~CLONE_NEWPID;
    }
    create(types, context);
}

void create_user_namespace(const Plan& plan, Context& context) {
    create(CLONE_NEWUSER, context);
    // The maps are files in procfs, which an ordinary user can open only while we are dumpable.
    set_dumpable(true);
    if (context.supervisor) {
        context.supervisor.send(Message::Kind::need_maps);
        context.supervisor.await_go();
    } else {
        sys::write_id_maps("self", plan.namespaces.maps);
    }
    take_mapped_identity(plan, context);
}

void set_clock_offsets(const Plan& plan, Context& context) {
    std::string lines;
    for (const Namespaces::ClockOffset& offset : plan.namespaces.clock_offsets) {
        lines += fmt::format("{} {} {}\n", offset.clock, offset.seconds, offset.nanoseconds);
    }
    sys::write_all(std::exchange(context.clock_offsets, {}), lines, "timens_offsets");
}

void check_isolation(const Plan&, Context& context) {
    for (const Context::NamespaceCheck& check : context.namespace_checks) {
        if ((sys::namespace_id(context.proc, "self", check.kind) == check.id) != check.joined) {
            throw Error("the process is in the wrong {} namespace", check.kind.file);
        }
    }
    // Where the old root is still reachable, ".." leads to it.
    if (context.root && !sys::same_file(sys::status_of(context.root),
                                        sys::status_at(FdRef::cwd(), "/..").value())) {
        throw Error("the process has the wrong root");
    }
}

}  // namespace

constexpr Layer undumpable{"undumpable", always, become_undumpable};

constexpr Layer joined_namespaces{"joined-namespaces", joins_any, join};

constexpr Layer user_namespace{
    "user-namespace",
    [](const Plan& plan) { return (plan.namespaces.create & CLONE_NEWUSER) != 0; },
    create_user_namespace};

constexpr Layer namespaces{
    "net-ipc-uts-namespaces",
    [](const Plan& plan) { return (plan.namespaces.create & outer_types) != 0; },
    [](const Plan& plan, Context& context) {
        create(plan.namespaces.create & outer_types, context);
    }};

constexpr Layer cgroups{"cgroups", always,
                        [](const Plan&, Context& context) { context.supervision.join_cgroups(); }};

constexpr Layer inner_namespaces{
    "mount-pid-namespaces",
    [](const Plan& plan) { return (plan.namespaces.create & inner_types) != 0; }, create_inner};

constexpr Layer clock_offsets{
    "clock-offsets", [](const Plan& plan) { return !plan.namespaces.clock_offsets.empty(); },
    set_clock_offsets};

constexpr Layer isolation_check{"isolation-check", always, check_isolation};

}  // namespace stockade::jail::layers
