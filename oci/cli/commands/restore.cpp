#include "oci/cli/command.hpp"
#include "oci/cli/criu_flags.hpp"
#include "oci/cli/shared_flags.hpp"
#include "oci/lifecycle/run.hpp"

namespace stockade::cli {
namespace {

constexpr Flag flags[] = {
    flag::bundle,
    flag::image_path,
    flag::work_path,
    flag::detach,
    flag::pid_file,
    flag::console_socket,
    {"no-subreaper", 0, "", "do not adopt the container's orphans"},
    {"no-pivot", 0, "", "accepted for runc's sake; CRIU sets the root up"},
    flag::tcp_established,
    flag::ext_unix_sk,
    flag::shell_job,
    flag::file_locks,
    flag::lazy_pages,
    flag::manage_cgroups_mode,
    flag::empty_ns,
    flag::auto_dedup,
    {"lsm-profile", 0, "TYPE:NAME", "give the processes this security label in place of theirs"},
    {"lsm-mount-context", 0, "CONTEXT", "give the mounts this SELinux context in place of theirs"},
};

int run(const oci::Settings& settings, const Arguments& arguments) {
    const criu::Options options = read_criu_options(arguments);
    oci::RunRequest request{.create = read_create_request(arguments),
                            .subreaper = !arguments.is_on("no-subreaper")};
    request.create.restore = &options;
    return oci::run(settings, request);
}

}  // namespace

extern constexpr Command restore_command{
    .name = "restore",
    .summary = "Make a container from the processes that checkpoint saved",
    .operands = "ID",
    .details =
        "Cgroup limits and the egress policy are those of the bundle. A bundle that asks for a\n"
        "protection which the processes did not have when they were saved is refused.",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .runc_log_format = true,
    .run = run};

}  // namespace stockade::cli
