// The commands that freeze a container and thaw it: pause and resume.
#include "oci/cli/command.hpp"
#include "oci/lifecycle/control.hpp"

namespace stockade::cli {
namespace {

int pause(const oci::Settings& settings, const Arguments& arguments) {
    oci::pause(oci::Container::open(settings.root, arguments.operands()[0], oci::Access::change));
    return 0;
}

int resume(const oci::Settings& settings, const Arguments& arguments) {
    oci::resume(oci::Container::open(settings.root, arguments.operands()[0], oci::Access::change));
    return 0;
}

}  // namespace

extern constexpr Command pause_command{
    .name = "pause",
    .summary = "Freeze every process of a container",
    .operands = "ID",
    .details =
        "Returns once all have stopped. They keep their memory and get no signal.\n"
        "'stockade resume' lets them go on. The container must have a cgroup.",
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
