// The commands that freeze a container and thaw it: pause and resume.
#include "oci/cli/command.hpp"
#include "oci/state/container.hpp"

namespace stockade::cli {
namespace {

using oci::Container;
using oci::Status;

int pause(const oci::Settings& settings, const Arguments& arguments) {
    const auto container =
        Container::open(settings.root, arguments.operands()[0], oci::Access::change);
    const sys::Process init = container.init();
    if (const Status status = container.status(init);
        status != Status::running && status != Status::created) {
        throw Error("container not running: {} is {}", container.id(), name_of(status));
    }
    container.cgroup().freeze();
    // Kill takes no lock, so it may have found nothing to thaw. On v1 the frozen cannot die.
    if (init.has_been_killed() || init.await_exit(0)) container.cgroup().thaw();
    return 0;
}

int resume(const oci::Settings& settings, const Arguments& arguments) {
    const auto container =
        Container::open(settings.root, arguments.operands()[0], oci::Access::change);
    if (const Status status = container.status(); status != Status::paused) {
        throw Error("container not paused: {} is {}", container.id(), name_of(status));
    }
    container.cgroup().thaw();
    return 0;
}

}  // namespace

extern constexpr Command pause_command{
    .name = "pause",
    .summary = "Freeze every process of a container",
    .operands = "ID",
    .details =
        "Returns once all have stopped. They keep their memory and get no signal.\n"
        "'stockade resume' lets them go on. It takes a container that has a cgroup.",
    .min_operands = 1,
    .max_operands = 1,
    .runc_log_format = true,
    .run = pause,
};

extern constexpr Command resume_command{
    .name = "resume",
    .summary = "Let a paused container go on",
    .operands = "ID",
    .details = "Thaws the processes that 'stockade pause' froze.",
    .min_operands = 1,
    .max_operands = 1,
    .runc_log_format = true,
    .run = resume,
};

}  // namespace stockade::cli
