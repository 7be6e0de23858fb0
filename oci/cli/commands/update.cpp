#include "bundle/spec/decode.hpp"
#include "oci/cli/command.hpp"
#include "oci/lifecycle/control.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/quantities.hpp"

namespace stockade::cli {
namespace {

constexpr Flag flags[] = {
    {"resources", 'r', "FILE", "read a linux.resources object from here; - is standard input"},
    {"memory", 0, "SIZE", "memory limit"},
    {"memory-reservation", 0, "SIZE", "memory that is reclaimed last"},
    {"memory-swap", 0, "SIZE", "limit on memory and swap together"},
    {"kernel-memory", 0, "SIZE", ""},
    {"kernel-memory-tcp", 0, "SIZE", ""},
    {"cpu-share", 0, "N", "weight against other cgroups (1024 is the usual one)"},
    {"cpu-quota", 0, "MICROSECONDS", "CPU time in each period"},
    {"cpu-period", 0, "MICROSECONDS", "length of that period"},
    {"cpu-burst", 0, "MICROSECONDS", "unused quota that may be saved up"},
    {"cpu-idle", 0, "0|1", "1 runs the container only when nothing else wants to"},
    {"cpu-rt-runtime", 0, "MICROSECONDS", "real-time CPU time in each period (cgroup v1)"},
    {"cpu-rt-period", 0, "MICROSECONDS", "length of that period (cgroup v1)"},
    {"cpuset-cpus", 0, "LIST", "CPUs to run on, such as 0-3,7"},
    {"cpuset-mems", 0, "LIST", "memory nodes to use"},
    {"pids-limit", 0, "N", "most processes and threads"},
    {"blkio-weight", 0, "N", "weight for block I/O, from 10 to 1000"},
    {"l3-cache-schema", 0, "SCHEMA", "Intel RDT share of the L3 cache, such as L3:0=ff"},
    {"mem-bw-schema", 0, "SCHEMA", "Intel RDT share of memory bandwidth, such as MB:0=50"},
};

std::optional<std::int64_t> bytes(const Arguments& arguments, std::string_view name) {
    const auto written = arguments.value(name);
    if (!written) return std::nullopt;
    if (written == "-1") return -1;
    const auto size = text::parse_bytes(*written);
    if (!size) throw Error("--{}: '{}' is not a size such as 512m, or -1", name, *written);
    return size;
}

cgroup::Resources from_flags(const Arguments& arguments) {
    return {.memory = {.limit = bytes(arguments, "memory"),
                       .reservation = bytes(arguments, "memory-reservation"),
                       .swap = bytes(arguments, "memory-swap"),
                       .kernel = bytes(arguments, "kernel-memory"),
                       .kernel_tcp = bytes(arguments, "kernel-memory-tcp")},
            .cpu = {.shares = arguments.integer<std::uint64_t>("cpu-share"),
                    .quota = arguments.integer<std::int64_t>("cpu-quota", -1),
                    .burst = arguments.integer<std::uint64_t>("cpu-burst"),
                    .period = arguments.integer<std::uint64_t>("cpu-period"),
                    .realtime_runtime = arguments.integer<std::int64_t>("cpu-rt-runtime", -1),
                    .realtime_period = arguments.integer<std::uint64_t>("cpu-rt-period"),
                    .cpus = arguments.value("cpuset-cpus").value_or(""),
                    .mems = arguments.value("cpuset-mems").value_or(""),
                    .idle = arguments.integer<std::int64_t>("cpu-idle", 0, 1)},
            .block_io = {.weight = arguments.integer<std::uint16_t>("blkio-weight", 0, 1000)},
            .pids_limit = arguments.integer<std::int64_t>("pids-limit", -1)};
}

cgroup::Resources from_file(const Arguments& arguments, const std::string& path) {
    for (const Arguments::Given& flag : arguments.given()) {
        if (flag.name == "resources" || flag.name.ends_with("-schema")) continue;
        log::warn("--{} is ignored, since --resources is given", flag.name);
    }
    if (path != "-") return bundle::decode_resources(sys::read_file(FdRef::cwd(), path), path);
    const std::string source = "standard input";
    return bundle::decode_resources(sys::read_all(FdRef(STDIN_FILENO), source), source);
}

int update(const oci::Settings& settings, const Arguments& arguments) {
    const std::string path = arguments.value("resources").value_or("");
    cgroup::Resources resources = path.empty() ? from_flags(arguments) : from_file(arguments, path);
    if (resources.pids_limit == 0) resources.pids_limit.reset();
    const cgroup::IntelRdt shares{
        .l3_cache_schema = arguments.value("l3-cache-schema").value_or(""),
        .mem_bw_schema = arguments.value("mem-bw-schema").value_or("")};

    const auto container =
        oci::Container::open(settings.root, arguments.operands()[0], oci::Access::change);
    oci::update(container, std::move(resources), shares);
    return 0;
}

}  // namespace

extern constexpr Command update_command{
    .name = "update",
    .summary = "Change the limits of a container",
    .operands = "ID",
    .details =
        "A limit that is not given, or is 0, stays as it is, and -1 lifts it. Only --cpu-burst\n"
        "and --cpu-idle take 0 as a value. A SIZE is in bytes, or has a unit: 512m, 1.5g.\n"
        "Device rules cannot be changed; those in a --resources file are ignored.",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .runc_log_format = true,
    .run = update,
};

}  // namespace stockade::cli
