#include "bundle/spec/starter.hpp"
#include "oci/cli/command.hpp"
#include "oci/version.hpp"
#include "runtime/cgroup/host.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::cli {
namespace {

constexpr Flag flags[] = {
    {"bundle", 'b', "DIR", "the bundle's folder (default: the current one)"},
    {"rootless", 0, "", "write a config that the current user can run without root"},
};

int run(const oci::Settings& /*settings*/, const Arguments& arguments) {
    const std::string dir = arguments.value("bundle").value_or("");
    const std::string path = dir.empty() ? "config.json" : sys::join_path(dir, "config.json");
    if (sys::status_at(FdRef::cwd(), path)) throw Error("'{}' exists; remove it first", path);

    bundle::Starter starter{.version = oci::spec_version, .cgroup_namespace = cgroup::is_v2_host()};
    if (arguments.is_on("rootless")) starter.rootless = {.uid = ::geteuid(), .gid = ::getegid()};
    sys::create_file(FdRef::cwd(), path, bundle::starter_config(starter), 0666);
    return 0;
}

}  // namespace

extern constexpr Command spec_command{
    .name = "spec",
    .summary = "Write a config.json to start from",
    .details =
        "The config runs 'sh' on a terminal, with the bundle's folder 'rootfs' as a\n"
        "read-only root. An existing config.json is never replaced.",
    .flags = flags,
    .run = run};

}  // namespace stockade::cli
