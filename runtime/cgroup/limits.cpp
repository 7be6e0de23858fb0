#include "runtime/cgroup/limits.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup {
namespace {

using Settings = std::vector<Setting>;

template <class Number>
bool is_set(const std::optional<Number>& value) {
    return value.value_or(0) != 0;
}

std::string number_or_max(std::int64_t value) {
    return value < 0 ? "max" : std::to_string(value);
}

[[noreturn]] void refuse(std::string_view field, std::string_view cause) {
    throw Error("linux.resources.{}: {}", field, cause);
}

template <class Number>
void add(Settings& out, const char* field, const char* file, const std::optional<Number>& value) {
    if (value) out.push_back({field, file, std::to_string(*value)});
}

template <class Number>
void add_unless_zero(Settings& out, const char* field, const char* file,
                     const std::optional<Number>& value) {
    if (is_set(value)) add(out, field, file, value);
}

void check_memory(const Memory& memory) {
    if (memory.swap.value_or(0) > 0 && *memory.swap < memory.limit.value_or(0)) {
        refuse("memory.swap", "counts memory and swap together, so cannot be below memory.limit");
    }
}

// Lifting the memory limit lifts the one on memory and swap too, unless that is given.
std::int64_t swap_total(const Memory& memory) {
    return !is_set(memory.swap) && memory.limit == -1 ? -1 : memory.swap.value_or(0);
}

void add_v1_memory(Settings& out, const Memory& memory) {
    add_unless_zero(out, "memory.limit", "memory.limit_in_bytes", memory.limit);
    if (const std::int64_t total = swap_total(memory); total != 0) {
        out.push_back({.field = "memory.swap",
                       .file = "memory.memsw.limit_in_bytes",
                       .value = std::to_string(total),
                       .optional = total == -1});
    }
    add_unless_zero(out, "memory.reservation", "memory.soft_limit_in_bytes", memory.reservation);
    add_unless_zero(out, "memory.kernelTCP", "memory.kmem.tcp.limit_in_bytes", memory.kernel_tcp);
    add(out, "memory.swappiness", "memory.swappiness", memory.swappiness);
    if (memory.disable_oom_killer.value_or(false)) {
        out.push_back({"memory.disableOOMKiller", "memory.oom_control", "1"});
    }
}

void add_v2_memory(Settings& out, const Memory& memory) {
    if (const std::int64_t total = swap_total(memory); total != 0) {
        if (total > 0 && !is_set(memory.limit)) refuse("memory.swap", "needs a memory.limit");
        const std::int64_t swap = total > 0 && memory.limit > 0 ? total - *memory.limit : total;
        // A kernel without swap already meets both "none" and "any amount".
        out.push_back({.field = "memory.swap",
                       .file = "memory.swap.max",
                       .value = number_or_max(swap),
                       .optional = swap <= 0});
    }
    if (is_set(memory.limit)) {
        out.push_back({"memory.limit", "memory.max", number_or_max(*memory.limit)});
    }
    if (is_set(memory.reservation)) {
        out.push_back({"memory.reservation", "memory.low", number_or_max(*memory.reservation)});
    }
}

void add_v1_cpu(Settings& out, const Cpu& cpu) {
    // The kernel would silently clamp a value outside this range.
    if (is_set(cpu.shares) && (*cpu.shares < 2 || *cpu.shares > 262144)) {
        refuse("cpu.shares", "must be from 2 to 262144");
    }
    add_unless_zero(out, "cpu.shares", "cpu.shares", cpu.shares);
    add_unless_zero(out, "cpu.period", "cpu.cfs_period_us", cpu.period);
    add_unless_zero(out, "cpu.quota", "cpu.cfs_quota_us", cpu.quota);
    add_unless_zero(out, "cpu.realtimePeriod", "cpu.rt_period_us", cpu.realtime_period);
    add_unless_zero(out, "cpu.realtimeRuntime", "cpu.rt_runtime_us", cpu.realtime_runtime);
}

// The curve that runc and crun use. It maps the least, default and greatest shares (2, 1024,
// 262144) to the least, default and greatest weight (1, 100, 10000).
std::uint64_t weight_of_shares(std::uint64_t shares) {
    if (shares <= 2) return 1;
    if (shares >= 262144) return 10000;
    const double bits = std::log2(static_cast<double>(shares));
    return static_cast<std::uint64_t>(std::ceil(std::pow(10, (bits - 1) * (bits + 126) / 612)));
}

void add_v2_cpu(Settings& out, const Cpu& cpu) {
    if (is_set(cpu.shares)) {
        out.push_back({"cpu.shares", "cpu.weight", std::to_string(weight_of_shares(*cpu.shares))});
    }
    if (is_set(cpu.quota) || is_set(cpu.period)) {
        std::string value = is_set(cpu.quota) ? number_or_max(*cpu.quota) : "max";
        if (is_set(cpu.period)) value += fmt::format(" {}", *cpu.period);
        out.push_back({is_set(cpu.period) ? "cpu" : "cpu.quota", "cpu.max", value});
    }
}

// BFQ takes v1's weights, 10 to 1000; the other controller of v2 takes 1 to 10000.
Setting v2_io_weight(const char* field, const std::string& device, unsigned weight) {
    const unsigned scaled = 1 + (std::max(weight, 10U) - 10) * 9999 / 990;
    return {field, "io.bfq.weight", device + std::to_string(weight), "io.weight",
            device + std::to_string(scaled)};
}

void add_io_weights(Settings& out, const BlockIo& io, bool v2) {
    const auto add_pair = [&](const auto& entry, const char* field, const char* leaf_field,
                              const std::string& device) {
        const std::string suffix = device.empty() ? "" : "_device";
        if (is_set(entry.weight)) {
            const std::string value = device + std::to_string(*entry.weight);
            out.push_back(v2 ? v2_io_weight(field, device, *entry.weight)
                             : Setting{field, "blkio.weight" + suffix, value,
                                       "blkio.bfq.weight" + suffix, value});
        }
        if (!is_set(entry.leaf_weight)) return;
        if (v2) refuse(leaf_field, "has no equivalent on cgroup v2");
        out.push_back({leaf_field, "blkio.leaf_weight" + suffix,
                       device + std::to_string(*entry.leaf_weight)});
    };
    add_pair(io, "blockIO.weight", "blockIO.leafWeight", "");
    for (const BlockIo::DeviceWeight& each : io.device_weights) {
        add_pair(each, "blockIO.weightDevice", "blockIO.weightDevice.leafWeight",
                 fmt::format("{}:{} ", each.major, each.minor));
    }
}

void add_io_throttles(Settings& out, const BlockIo& io, bool v2) {
    const struct {
        const std::vector<BlockIo::Throttle>& throttles;
        const char* field;
        const char* v1_file;
        const char* v2_key;
    } kinds[] = {
        {io.read_bps, "throttleReadBpsDevice", "read_bps_device", "rbps"},
        {io.write_bps, "throttleWriteBpsDevice", "write_bps_device", "wbps"},
        {io.read_iops, "throttleReadIOPSDevice", "read_iops_device", "riops"},
        {io.write_iops, "throttleWriteIOPSDevice", "write_iops_device", "wiops"},
    };
    for (const auto& kind : kinds) {
        for (const BlockIo::Throttle& each : kind.throttles) {
            std::string rate = std::to_string(each.rate);
            if (v2) rate = fmt::format("{}={}", kind.v2_key, each.rate == 0 ? "max" : rate);
            out.push_back({fmt::format("blockIO.{}", kind.field),
                           v2 ? "io.max" : fmt::format("blkio.throttle.{}", kind.v1_file),
                           fmt::format("{}:{} {}", each.major, each.minor, rate)});
        }
    }
}

// A name from the config that becomes a part of a file's name or of a line in one.
std::string word(std::string_view field, const std::string& name) {
    if (name.empty() || name.find_first_of("/ \t\n\r\f\v") != std::string::npos) {
        refuse(field, fmt::format("'{}' is not a valid name", name));
    }
    return name;
}

void add_hugepages(Settings& out, const std::vector<HugepageLimit>& limits, bool v2) {
    for (const HugepageLimit& each : limits) {
        for (const bool reservations : {false, true}) {
            out.push_back(
                {.field = "hugepageLimits",
                 .file = fmt::format("hugetlb.{}.{}{}", word("hugepageLimits", each.page_size),
                                     reservations ? "rsvd." : "", v2 ? "max" : "limit_in_bytes"),
                 .value = std::to_string(each.limit),
                 .optional = reservations});
        }
    }
}

// The settings that are the same, or nearly so, in v1 and v2.
void add_common(Settings& out, const Resources& resources, bool v2) {
    const Cpu& cpu = resources.cpu;
    if (cpu.burst) {
        out.push_back({.field = "cpu.burst",
                       .file = v2 ? "cpu.max.burst" : "cpu.cfs_burst_us",
                       .value = std::to_string(*cpu.burst),
                       .optional = *cpu.burst == 0});
    }
    add(out, "cpu.idle", "cpu.idle", cpu.idle);
    if (!cpu.cpus.empty()) out.push_back({"cpu.cpus", "cpuset.cpus", cpu.cpus});
    if (!cpu.mems.empty()) out.push_back({"cpu.mems", "cpuset.mems", cpu.mems});
    if (resources.pids_limit) {
        out.push_back({.field = "pids.limit",
                       .file = "pids.max",
                       .value = number_or_max(*resources.pids_limit),
                       .optional = *resources.pids_limit < 0});
    }
    add_io_weights(out, resources.block_io, v2);
    add_io_throttles(out, resources.block_io, v2);
    add_hugepages(out, resources.hugepage_limits, v2);
    for (const RdmaLimit& each : resources.rdma) {
        std::string line = word("rdma", each.device);
        if (each.hca_handles) line += fmt::format(" hca_handle={}", *each.hca_handles);
        if (each.hca_objects) line += fmt::format(" hca_object={}", *each.hca_objects);
        out.push_back({"rdma", "rdma.max", line});
    }
}

void add_unified(Settings& out, const std::string& file, const std::string& value) {
    const std::string field = fmt::format("unified[\"{}\"]", file);
    if (word("unified", file).starts_with('.') || file.find('.') == std::string::npos) {
        refuse(field, "must have the form CONTROLLER.PARAMETER");
    }
    // The first two could move host processes into the cgroup, where `delete` would kill them.
    for (const char* action : {"cgroup.procs", "cgroup.threads", "cgroup.freeze", "cgroup.kill"}) {
        if (file == action) refuse(field, "acts on processes, and is not a setting");
    }
    // The kernel takes one line at a time.
    const auto lines = text::words(value, "\n");
    for (const std::string_view line : lines) out.push_back({field, file, std::string(line)});
    if (lines.empty()) out.push_back({field, file, "\n"});
}

}  // namespace

bool Setting::is_early() const {
    return file.starts_with("memory.") || file.starts_with("cpuset.") ||
           file.starts_with("cpu.rt_");
}

bool makes_idle(const Settings& settings) {
    const auto last =
        std::ranges::find(settings.rbegin(), settings.rend(), "cpu.idle", &Setting::file);
    return last != settings.rend() && text::trim(last->value) == "1";
}

Settings v1_settings(const Resources& resources) {
    if (!resources.unified.empty()) refuse("unified", "needs a cgroup v2 host");
    check_memory(resources.memory);
    Settings out;
    add_v1_memory(out, resources.memory);
    add_v1_cpu(out, resources.cpu);
    add_common(out, resources, false);
    add_unless_zero(out, "network.classID", "net_cls.classid", resources.network.class_id);
    for (const Network::Priority& each : resources.network.priorities) {
        out.push_back({"network.priorities", "net_prio.ifpriomap",
                       fmt::format("{} {}", word("network.priorities", each.name), each.priority)});
    }
    return out;
}

Settings v2_settings(const Resources& resources) {
    const std::pair<const char*, bool> v1_only[] = {
        {"memory.swappiness", resources.memory.swappiness.has_value()},
        {"memory.disableOOMKiller", resources.memory.disable_oom_killer.value_or(false)},
        {"cpu.realtimePeriod", is_set(resources.cpu.realtime_period)},
        {"cpu.realtimeRuntime", is_set(resources.cpu.realtime_runtime)},
        {"network.classID", is_set(resources.network.class_id)},
        {"network.priorities", !resources.network.priorities.empty()}};
    for (const auto& [field, asked] : v1_only) {
        if (asked) refuse(field, "has no equivalent on cgroup v2");
    }
    check_memory(resources.memory);
    Settings out;
    add_v2_memory(out, resources.memory);
    add_v2_cpu(out, resources.cpu);
    add_common(out, resources, true);
    for (const auto& [file, value] : resources.unified) add_unified(out, file, value);
    // An idle cgroup has no weight, and the kernel refuses to give it one.
    if (makes_idle(out)) {
        std::erase_if(out, [](const Setting& each) { return each.file == "cpu.weight"; });
    }
    return out;
}

Settings settings_for(const Resources& resources, const Location& location) {
    const bool v2 = location.on_v2_host() ||
                    (!location.inherited.empty() && location.inherited[0].hierarchy.empty());
    return v2 ? v2_settings(resources) : v1_settings(resources);
}

std::vector<std::string> obsolete_limits(const Resources& resources, bool v2) {
    const Memory& memory = resources.memory;
    std::vector<std::string> notes;
    if (memory.kernel > 0) {
        notes.emplace_back("memory.kernel is ignored: kernel memory counts towards memory.limit");
    }
    if (v2 && memory.kernel_tcp > 0) {
        notes.emplace_back("memory.kernelTCP is ignored: sockets count towards memory.limit");
    }
    if (memory.use_hierarchy == false) {
        notes.emplace_back("memory.useHierarchy is ignored: accounting is always hierarchical");
    }
    return notes;
}

}  // namespace stockade::cgroup
