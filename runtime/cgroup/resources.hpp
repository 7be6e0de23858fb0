// The limits of a cgroup, in the terms of the runtime spec, which are those of cgroup v1.
// What is absent or empty is left as it is. -1 lifts a limit.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace stockade::cgroup {

struct DeviceRule {
    bool allow = false;
    char type = 'a';                    // 'a' for all, 'b' or 'c'.
    std::optional<std::int64_t> major;  // Absent or -1: any.
    std::optional<std::int64_t> minor;
    std::string access;  // Letters of "rwm"; empty is all three.
};

struct Memory {
    std::optional<std::int64_t> limit;
    std::optional<std::int64_t> reservation;
    std::optional<std::int64_t> swap;  // Memory and swap together.
    std::optional<std::int64_t> kernel;
    std::optional<std::int64_t> kernel_tcp;
    std::optional<std::uint64_t> swappiness;
    std::optional<bool> disable_oom_killer;
    std::optional<bool> use_hierarchy;
    bool check_before_update = false;
};

struct Cpu {
    std::optional<std::uint64_t> shares;
    std::optional<std::int64_t> quota;
    std::optional<std::uint64_t> burst;
    std::optional<std::uint64_t> period;
    std::optional<std::int64_t> realtime_runtime;
    std::optional<std::uint64_t> realtime_period;
    std::string cpus;
    std::string mems;
    std::optional<std::int64_t> idle;
};

struct BlockIo {
    struct DeviceWeight {
        std::int64_t major = 0;
        std::int64_t minor = 0;
        std::optional<std::uint16_t> weight;
        std::optional<std::uint16_t> leaf_weight;
    };
    struct Throttle {
        std::int64_t major = 0;
        std::int64_t minor = 0;
        std::uint64_t rate = 0;  // 0: no limit.
    };

    std::optional<std::uint16_t> weight;
    std::optional<std::uint16_t> leaf_weight;
    std::vector<DeviceWeight> device_weights;
    std::vector<Throttle> read_bps;
    std::vector<Throttle> write_bps;
    std::vector<Throttle> read_iops;
    std::vector<Throttle> write_iops;
};

struct HugepageLimit {
    std::string page_size;  // "2MB"
    std::uint64_t limit = 0;
};

struct Network {
    struct Priority {
        std::string name;  // Of an interface.
        std::uint32_t priority = 0;
    };

    std::optional<std::uint32_t> class_id;
    std::vector<Priority> priorities;
};

struct RdmaLimit {
    std::string device;
    std::optional<std::uint32_t> hca_handles;
    std::optional<std::uint32_t> hca_objects;
};

struct Resources {
    std::vector<DeviceRule> devices;
    Memory memory;
    Cpu cpu;
    BlockIo block_io;
    std::vector<HugepageLimit> hugepage_limits;
    Network network;
    std::optional<std::int64_t> pids_limit;
    std::vector<RdmaLimit> rdma;
    std::vector<std::pair<std::string, std::string>> unified;  // Cgroup v2 file, value.
};

struct IntelRdt {
    std::string clos_id;
    std::vector<std::string> schemata;
    std::string l3_cache_schema;
    std::string mem_bw_schema;
    bool enable_monitoring = false;
};

}  // namespace stockade::cgroup
