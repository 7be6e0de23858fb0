#include "oci/cli/command.hpp"
#include "oci/state/container.hpp"

namespace stockade::cli {
namespace {

using oci::Container;
using oci::Status;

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
