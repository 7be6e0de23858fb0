#include <linux/seccomp.h>

#include "runtime/jail/layers/layers.hpp"
#include "runtime/landlock/watch/syscalls.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/thread.hpp"

namespace stockade::jail::layers {
namespace {

// The filter may trap sendmsg, which nobody would answer, so the supervisor copies the listener
// with pidfd_getfd where it can. An ordinary user cannot do that to an undumpable process.
void send_listener(const Context& context, const seccomp::Filter& filter, FdRef listener) {
    // Landlock's filter never traps this sendmsg, and root may lack CAP_SYS_PTRACE.
    const bool can_take = (context.privileged_supervisor || context.dumpable) &&
                          filter.name != landlock::watch_filter_name;
    context.supervisor.send(Message::Kind::listener, listener.get(), filter.name,
                            can_take ? FdRef() : listener);
    context.supervisor.await_go();
}

void load_filters(const Plan& plan, Context& context) {
    for (const seccomp::Filter& filter : plan.filters) {
        const Fd listener = sys::load_seccomp_filter(filter.program, filter.flags);
        if (listener) send_listener(context, filter, listener);
    }
}

void verify_filters(const Plan& plan, const sys::ThreadStatus& status) {
    if (status.seccomp_mode != SECCOMP_MODE_FILTER ||
        status.seccomp_filters < static_cast<int>(plan.filters.size())) {
        throw Error("{} of {} filters are in force", status.seccomp_filters, plan.filters.size());
    }
}

}  // namespace

constexpr Layer seccomp_filters{"seccomp", [](const Plan& plan) { return !plan.filters.empty(); },
                                load_filters, verify_filters};

}  // namespace stockade::jail::layers
