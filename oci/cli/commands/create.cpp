// The commands that make and start a container: create, start, and run, which is both.
#include "oci/lifecycle/create.hpp"

#include "oci/cli/command.hpp"
#include "oci/cli/shared_flags.hpp"
#include "oci/lifecycle/run.hpp"
#include "oci/lifecycle/start.hpp"

namespace stockade::cli {
namespace {

constexpr Flag create_flags[] = {
    flag::bundle,       flag::config,   flag::console_socket, flag::pidfd_socket, flag::pid_file,
    flag::preserve_fds, flag::no_pivot, flag::no_new_keyring, {"no-subreaper"},
};

constexpr Flag run_flags[] = {
    flag::bundle,
    flag::config,
    flag::detach,
    {"keep", 0, "", "do not delete the container when its program ends"},
    flag::console_socket,
    flag::pidfd_socket,
    flag::pid_file,
    flag::preserve_fds,
    flag::no_pivot,
    flag::no_new_keyring,
    {"no-subreaper", 0, "", "do not adopt the container's orphans"},
};

int create(const oci::Settings& settings, const Arguments& arguments) {
    oci::CreateRequest request = read_create_request(arguments);
    request.handover.detach = true;
    oci::create(settings, request);
    return 0;
}

int start(const oci::Settings& settings, const Arguments& arguments) {
    auto container =
        oci::Container::open(settings.root, arguments.operands()[0], oci::Access::change);
    const auto readiness = oci::listen_for_readiness(container);
    oci::start(container);
    if (readiness) oci::await_readiness(container, *readiness);
    return 0;
}

int run(const oci::Settings& settings, const Arguments& arguments) {
    return oci::run(settings, {.create = read_create_request(arguments),
                               .keep = arguments.is_on("keep"),
                               .subreaper = !arguments.is_on("no-subreaper")});
}

}  // namespace

extern constexpr Command create_command{
    .name = "create",
    .summary = "Create a container that waits for start",
    .operands = "ID",
    .details =
        "A bundle is a directory with a config.json and a root filesystem; 'stockade spec'\n"
        "writes a config to start from. The container keeps this command's standard streams,\n"
        "unless it has a terminal, which goes to --console-socket.",
    .flags = create_flags,
    .min_operands = 1,
    .max_operands = 1,
    .enters_container = true,
    .runc_log_format = true,
    .run = create};

extern constexpr Command start_command{
    .name = "start",
    .summary = "Run the program of a created container",
    .operands = "ID",
    .details = "Returns once the program is executing, and fails if it cannot be executed.",
    .min_operands = 1,
    .max_operands = 1,
    .runc_log_format = true,
    .run = start};

extern constexpr Command run_command{
    .name = "run",
    .summary = "Create and start a container, and wait for it",
    .operands = "ID",
    .details =
        "In the foreground, signals and the terminal are passed on, the container is deleted\n"
        "when its program ends, and the exit status is the program's, or 128 plus its signal.",
    .flags = run_flags,
    .min_operands = 1,
    .max_operands = 1,
    .enters_container = true,
    .runc_log_format = true,
    .run = run};

}  // namespace stockade::cli
