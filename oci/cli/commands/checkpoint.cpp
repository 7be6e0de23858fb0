#include "oci/lifecycle/checkpoint.hpp"

#include "oci/cli/command.hpp"
#include "oci/cli/criu_flags.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::cli {
namespace {

constexpr Flag flags[] = {
    flag::image_path,
    flag::work_path,
    {"leave-running", 0, "", "let the container go on afterwards"},
    {"pre-dump", 0, "", "save only memory and let it go on, so that a later dump is short"},
    {"parent-path", 0, "DIR", "the images of a pre-dump, relative to --image-path"},
    flag::tcp_established,
    {"tcp-skip-in-flight", 0, "", "leave out TCP connections that are not yet accepted"},
    {"link-remap", 0, "", "allow open files that were unlinked but have other links"},
    flag::ext_unix_sk,
    flag::shell_job,
    flag::file_locks,
    flag::lazy_pages,
    {"status-fd", 0, "N", "write a byte here when the lazy page server is ready"},
    {"page-server", 0, "ADDRESS:PORT", "send the memory there, or serve it there if lazy"},
    flag::manage_cgroups_mode,
    flag::empty_ns,
    flag::auto_dedup,
};

Fd status_descriptor(const Arguments& arguments) {
    const int fd = arguments.integer<int>("status-fd", -1).value_or(-1);
    if (fd < 0) return {};
    // Our own descriptors are close-on-exec, so one without that flag was inherited.
    if (::fcntl(fd, F_GETFD) != 0 || (::fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY) {
        throw Error("--status-fd: descriptor {} is not open for writing", fd);
    }
    return Fd(fd);
}

void require_parent(const criu::Options& options) {
    if (options.parent.starts_with('/')) throw Error("--parent-path must be relative");
    sys::make_directories(options.images, 0700);
    in_context("--parent-path", [&] {
        sys::open_directory(FdRef::cwd(), sys::join_path(options.images, options.parent));
    });
}

int run(const oci::Settings& settings, const Arguments& arguments) {
    Fd status = status_descriptor(arguments);
    criu::Options options = read_criu_options(arguments);
    if (options.images.empty()) options.images = "checkpoint";
    if (arguments.is_on("pre-dump")) options.operation = criu::Options::Operation::pre_dump;
    auto container =
        oci::Container::open(settings.root, arguments.operands()[0], oci::Access::change);
    if (!options.parent.empty()) require_parent(options);
    oci::checkpoint(settings, container, std::move(options), std::move(status));
    return 0;
}

}  // namespace

extern constexpr Command checkpoint_command{
    .name = "checkpoint",
    .summary = "Save a container's processes through CRIU",
    .operands = "ID",
    .details =
        "The container is then deleted, unless it is left running. Its files are not saved;\n"
        "'snapshot save --memory' saves both. A container under Landlock is refused.",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .runc_log_format = true,
    .run = run};

}  // namespace stockade::cli
