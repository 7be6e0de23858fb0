#include <fmt/core.h>

#include "bundle/spec/decode.hpp"
#include "bundle/spec/readers.hpp"

namespace stockade::bundle {
namespace {

using json::Node;

constexpr size_t npos = std::string_view::npos;

// A quantity, or -1 for no limit.
std::optional<std::int64_t> read_limit(const Node& node) {
    if (!node) return std::nullopt;
    return node.integer<std::int64_t>(-1);
}

std::optional<std::int64_t> read_device_number_or_any(const Node& node) {
    if (!node) return std::nullopt;
    return node.integer<std::int64_t>(-1, UINT32_MAX);
}

// Text that becomes one word of a line in a cgroup file.
std::string one_word(const Node& node, std::string word) {
    if (word.empty() || word.find_first_of(" \t\r\n") != npos) {
        node.reject("must be one word, without white space");
    }
    return word;
}

std::string read_line(const Node& node) {
    if (node.view().find('\n') != npos) node.reject("must not hold a line break");
    return node.string();
}

cgroup::DeviceRule read_device_rule(const Node& node) {
    struct Type {
        std::string_view name;
        char value;
    };
    static constexpr Type types[] = {{"a", 'a'}, {"b", 'b'}, {"c", 'c'}};
    const Node type = node["type"];
    const Node access = node["access"];
    if (access.view().find_first_not_of("rwm") != npos) {
        access.reject(fmt::format("'{}' is not made of the letters r, w and m", access.view()));
    }
    return {.allow = node["allow"].boolean(),
            .type = type.view().empty() ? 'a' : read_word(type, types),
            .major = read_device_number_or_any(node["major"]),
            .minor = read_device_number_or_any(node["minor"]),
            .access = access.string()};
}

cgroup::Memory read_memory(const Node& node) {
    cgroup::Memory memory{.limit = read_limit(node["limit"]),
                          .reservation = read_limit(node["reservation"]),
                          .swap = read_limit(node["swap"]),
                          .kernel = read_limit(node["kernel"]),
                          .kernel_tcp = read_limit(node["kernelTCP"]),
                          .disable_oom_killer = node["disableOOMKiller"].optional<bool>(),
                          .use_hierarchy = node["useHierarchy"].optional<bool>(),
                          .check_before_update = node["checkBeforeUpdate"].boolean()};
    // Engines write their -1, for "not set", as an unsigned number.
    const Node swappiness = node["swappiness"];
    if (swappiness && swappiness.as<std::uint64_t>() != UINT64_MAX) {
        memory.swappiness = swappiness.integer<std::uint64_t>(0, 100);
    }
    return memory;
}

cgroup::Cpu read_cpu(const Node& node) {
    return {.shares = node["shares"].optional<std::uint64_t>(),
            .quota = node["quota"].optional<std::int64_t>(),
            .burst = node["burst"].optional<std::uint64_t>(),
            .period = node["period"].optional<std::uint64_t>(),
            .realtime_runtime = node["realtimeRuntime"].optional<std::int64_t>(),
            .realtime_period = node["realtimePeriod"].optional<std::uint64_t>(),
            .cpus = node["cpus"].string(),
            .mems = node["mems"].string(),
            .idle = node["idle"].optional<std::int64_t>()};
}

cgroup::BlockIo::DeviceWeight read_device_weight(const Node& node) {
    if (!node["weight"] && !node["leafWeight"]) node.reject("needs weight or leafWeight");
    return {.major = node["major"].as<std::uint32_t>(),
            .minor = node["minor"].as<std::uint32_t>(),
            .weight = node["weight"].optional<std::uint16_t>(),
            .leaf_weight = node["leafWeight"].optional<std::uint16_t>()};
}

cgroup::BlockIo::Throttle read_throttle(const Node& node) {
    return {.major = node["major"].as<std::uint32_t>(),
            .minor = node["minor"].as<std::uint32_t>(),
            .rate = node["rate"].as<std::uint64_t>()};
}

cgroup::BlockIo read_block_io(const Node& node) {
    return {.weight = node["weight"].optional<std::uint16_t>(),
            .leaf_weight = node["leafWeight"].optional<std::uint16_t>(),
            .device_weights = node["weightDevice"].list(read_device_weight),
            .read_bps = node["throttleReadBpsDevice"].list(read_throttle),
            .write_bps = node["throttleWriteBpsDevice"].list(read_throttle),
            .read_iops = node["throttleReadIOPSDevice"].list(read_throttle),
            .write_iops = node["throttleWriteIOPSDevice"].list(read_throttle)};
}

bool is_page_size(std::string_view size) {
    const size_t digits = size.find_first_not_of("0123456789");
    if (digits == 0 || digits == npos || size.starts_with('0')) return false;
    const std::string_view unit = size.substr(digits);
    return unit == "KB" || unit == "MB" || unit == "GB";
}

cgroup::HugepageLimit read_hugepage_limit(const Node& node) {
    const Node size = node.required("pageSize");
    if (size && !is_page_size(size.view())) {
        size.reject(fmt::format("'{}' is not a page size such as 64KB, 2MB or 1GB", size.view()));
    }
    return {.page_size = size.string(), .limit = node["limit"].as<std::uint64_t>()};
}

cgroup::Network::Priority read_priority(const Node& node) {
    return {.name = one_word(node["name"], node["name"].string()),
            .priority = node["priority"].as<std::uint32_t>()};
}

cgroup::RdmaLimit read_rdma_limit(const Node& node) {
    cgroup::RdmaLimit limit{.device = one_word(node, node.key()),
                            .hca_handles = node["hcaHandles"].optional<std::uint32_t>(),
                            .hca_objects = node["hcaObjects"].optional<std::uint32_t>()};
    if (!limit.hca_handles && !limit.hca_objects) node.reject("needs hcaHandles or hcaObjects");
    return limit;
}

StringMap read_unified(const Node& node) {
    for (const Node& member : node.members()) {
        const std::string file = member.key();
        if (file.starts_with('.') || file.find('.') == npos || file.find('/') != npos) {
            member.reject("is not the name of a cgroup file, such as memory.high");
        }
    }
    return read_string_map(node);
}

}  // namespace

cgroup::Resources read_resources(const Node& node) {
    const Node network = node["network"];
    cgroup::Resources resources{
        .devices = node["devices"].list(read_device_rule),
        .memory = read_memory(node["memory"]),
        .cpu = read_cpu(node["cpu"]),
        .block_io = read_block_io(node["blockIO"]),
        .hugepage_limits = node["hugepageLimits"].list(read_hugepage_limit),
        .network = {.class_id = network["classID"].optional<std::uint32_t>(),
                    .priorities = network["priorities"].list(read_priority)},
        .pids_limit = node["pids"]["limit"].optional<std::int64_t>(),
        .unified = read_unified(node["unified"])};
    for (const Node& device : node["rdma"].members()) {
        resources.rdma.push_back(read_rdma_limit(device));
    }
    return resources;
}

cgroup::IntelRdt read_intel_rdt(const Node& node) {
    const Node clos = node["closID"];
    const std::string_view name = clos.view();
    if (name == "." || name == ".." || (name != "/" && name.find('/') != npos)) {
        clos.reject(fmt::format("'{}' is neither '/' nor the name of a directory", name));
    }
    const Node bandwidth = node["memBwSchema"];
    if (!bandwidth.view().empty() && !bandwidth.view().starts_with("MB:")) {
        bandwidth.reject("must start with 'MB:'");
    }
    return {.clos_id = read_line(clos),
            .schemata = node["schemata"].list(read_line),
            .l3_cache_schema = node["l3CacheSchema"].string(),
            .mem_bw_schema = read_line(bandwidth),
            .enable_monitoring = node["enableMonitoring"].boolean()};
}

cgroup::Resources decode_resources(std::string_view text, const std::string& source) {
    return read_resources(json::Document(text, source).root());
}

}  // namespace stockade::bundle
