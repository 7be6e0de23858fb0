// The commands that end a container: kill and delete.
#include "oci/lifecycle/delete.hpp"

#include <csignal>

#include "oci/cli/command.hpp"
#include "oci/lifecycle/kill.hpp"

namespace stockade::cli {
namespace {

constexpr Flag kill_flags[] = {{"all", 'a', "", "signal every process in the container"}};
constexpr Flag delete_flags[] = {
    {"force", 'f', "", "kill a running container first; an unknown ID is no error"}};

int kill(const oci::Settings& settings, const Arguments& arguments) {
    const std::vector<std::string>& operands = arguments.operands();
    const int signal = operands.size() > 1 ? oci::parse_signal(operands[1]) : SIGTERM;
    oci::kill(oci::Container::open(settings.root, operands[0], oci::Access::look), signal,
              arguments.is_on("all"));
    return 0;
}

int remove(const oci::Settings& settings, const Arguments& arguments) {
    oci::delete_container(settings, arguments.operands()[0], arguments.is_on("force"));
    return 0;
}

}  // namespace

extern constexpr Command kill_command{
    .name = "kill",
    .summary = "Send a signal to a container's first process",
    .operands = "ID [SIGNAL]",
    .details = "SIGNAL is a name such as KILL or SIGHUP, or a number. The default is TERM.",
    .flags = kill_flags,
    .min_operands = 1,
    .max_operands = 2,
    .runc_log_format = true,
    .run = kill};

extern constexpr Command delete_command{
    .name = "delete",
    .summary = "Remove a container that is not running",
    .operands = "ID",
    .details =
        "Ends what is left of its processes, removes its cgroup and state, and runs its\n"
        "poststop hooks. The bundle stays as it is.",
    .flags = delete_flags,
    .min_operands = 1,
    .max_operands = 1,
    .runc_log_format = true,
    .run = remove};

}  // namespace stockade::cli
