#include "runtime/jail/enter.hpp"

#include "runtime/jail/pipeline.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::jail {

void require_one_thread() {
    const std::string status = sys::read_file(sys::open_procfs(), "self/status");
    const int threads = sys::parse_thread_status(status).threads;
    if (threads != 1) {
        throw Error("the process has {} threads; enter the jail before starting any", threads);
    }
}

Report enter(const Plan& plan) {
    require_one_thread();
    const Supervision unsupervised;
    Context context{.supervision = unsupervised, .proc = sys::open_procfs()};
    apply(outer_stage(), plan, context);
    // The file shows ids in the user namespace of whoever opened it, so they match the plan's.
    const Fd status = sys::open_at(context.proc, "self/status", O_RDONLY);
    apply(inner_stage(), plan, context);
    verify(plan, sys::parse_thread_status(sys::read_all(status, "our status")), context.report);
    // getcwd fails for any directory but "/", since no other path fits.
    char cwd[sizeof "/"];
    if (::getcwd(cwd, sizeof cwd) == nullptr) {
        context.report.record("cwd", Report::Outcome::failed, "the working directory is not '/'");
    }
    return std::move(context.report);
}

}  // namespace stockade::jail
