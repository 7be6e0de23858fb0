#include "runtime/jail/children.hpp"

#include <sched.h>

#include <algorithm>
#include <exception>

#include "runtime/jail/launch.hpp"
#include "runtime/jail/layers/layers.hpp"
#include "runtime/jail/pipeline.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::jail {
namespace {

using Kind = Message::Kind;

constexpr int failure_status = 255;

void forward_log(void* context, log::Level level, std::string_view message) {
    const Channel& supervisor = static_cast<Context*>(context)->supervisor;
    if (supervisor) supervisor.send(Kind::log, static_cast<int>(level), message);
}

bool joins_user(const Plan& plan) {
    return std::ranges::count(plan.namespaces.join, CLONE_NEWUSER, &Namespaces::Existing::type) !=
           0;
}

bool writes_to_procfs(const Plan& plan) {
    return !plan.sysctls.empty() || !plan.apparmor_profile.empty() || !plan.selinux_label.empty();
}

// A running container can see the jailed process as soon as it is forked, so it must not inherit
// the supervisor's descriptors, such as its lock.
void close_inherited(const Plan& plan, Context& context, FdRef jailed_channel) {
    context.kept.push_back(jailed_channel.get());
    if (const Barrier* barrier = context.supervision.barrier) {
        context.kept.insert(context.kept.end(), {barrier->start.get(), barrier->result.get()});
    }
    if (plan.program) {
        const std::vector<int>& inherited = plan.program->kept_descriptors;
        context.kept.insert(context.kept.end(), inherited.begin(), inherited.end());
    }
    const std::vector<int>& asked = context.supervision.kept_descriptors;
    context.kept.insert(context.kept.end(), asked.begin(), asked.end());
    std::vector<int> keep = context.kept;
    keep.insert(keep.end(),
                {context.supervisor.fd().get(), context.proc.get(), context.root.get()});
    const int preserved = plan.program ? plan.program->preserved_descriptors : 0;
    sys::close_descriptors(STDERR_FILENO + 1 + preserved, keep);
}

void await_start(const Barrier& barrier) {
    char byte = 0;
    sys::check(sys::retry([&] { return ::read(barrier.start.get(), &byte, 1); }), "wait for start");
}

[[noreturn]] void run_jailed(const Plan& plan, Context& context) {
    // The file shows ids in the user namespace of whoever opened it, so they match the plan's.
    context.supervisor.send(Kind::status, 0, {},
                            sys::open_at(context.proc, "self/status", O_RDONLY));
    // From here on a filter may forbid allocating memory.
    Launch launch(plan);
    apply(inner_stage(), plan, context);
    context.supervisor.send(Kind::confined);
    context.supervisor.await_go();
    if (context.supervision.instead_of_program) context.supervision.instead_of_program();
    if (const Barrier* barrier = context.supervision.barrier) {
        context.supervisor = {};
        await_start(*barrier);
    }
    context.supervision.before_launch(context.home);
    launch.execute(context);
}

// How many layers may run while systemd is moving this process into its cgroup. None does if it
// would enter a container, or a user namespace: that needs the supervisor, and changes the user.
size_t layers_during_move(const Plan& plan) {
    const Namespaces& namespaces = plan.namespaces;
    if (namespaces.enter != 0 || (namespaces.create & CLONE_NEWUSER) != 0 || joins_user(plan)) {
        return 0;
    }
    return std::ranges::find(outer_stage(), &layers::cgroups) - outer_stage().begin();
}

void run_setup(const Plan& plan, Context& context, Channel& jailed_channel) {
    const bool is_moved = context.supervision.waits_before_setup;
    const size_t early = is_moved ? layers_during_move(plan) : 0;
    std::exception_ptr failure;
    try {
        context.proc = writes_to_procfs(plan) ? sys::open_private_procfs() : sys::open_procfs();
        apply(outer_stage().first(early), plan, context);
    } catch (const Error&) {
        // If we exited now, the move would fail, and its error would hide ours.
        failure = std::current_exception();
    }
    if (is_moved) context.supervisor.await_go();
    if (failure) std::rethrow_exception(failure);
    apply(outer_stage().subspan(early), plan, context);
    context.supervision.before_forking();
    close_inherited(plan, context, (jailed_channel ? jailed_channel : context.supervisor).fd());
    if (!jailed_channel) run_jailed(plan, context);
    const sys::Process jailed = sys::fork_process(CLONE_PARENT);
    if (!jailed) {
        context.supervisor = std::move(jailed_channel);
        run_jailed(plan, context);
    }
    context.supervisor.send(Kind::forked, jailed.pid(), {}, jailed.pidfd());
}

void report_failure(const Context& context, const char* message) {
    if (context.supervisor) {
        context.supervisor.send(Kind::failed, 0, message);
    } else {
        sys::write_all(context.supervision.barrier->result, message, "the result");
    }
}

}  // namespace

bool needs_only_one_fork(const Plan& plan, const Supervision& supervision) {
    // A user namespace must exist before the PID namespace that it owns, and a time namespace
    // applies only to children. A jail without a barrier may want a reaper as its first process.
    return (plan.namespaces.create & (CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWTIME)) ==
               CLONE_NEWPID &&
           !joins_user(plan) && supervision.barrier != nullptr;
}

void run_children(const Plan& plan, const Supervision& supervision, Channel setup_channel,
                  Channel jailed_channel) {
    Context context{.supervision = supervision, .supervisor = std::move(setup_channel)};
    log::divert(forward_log, &context);
    try {
        try {
            run_setup(plan, context, jailed_channel);
        } catch (const std::exception& error) {
            report_failure(context, error.what());
            ::_exit(failure_status);
        }
    } catch (...) {
        // The supervisor has exited, so the error cannot be reported.
        ::_exit(failure_status);
    }
    ::_exit(0);
}

}  // namespace stockade::jail
