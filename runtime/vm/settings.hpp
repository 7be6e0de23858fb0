// What the operator grants to VMs, what a container asks for, and the size that follows.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/cgroup/resources.hpp"
#include "runtime/policy/operator_config.hpp"

namespace stockade::vm {

// Of the annotation, the floor and the operator config's section.
inline constexpr std::string_view key = "vm";

enum class Accelerator { kvm, tcg };
std::string_view name_of(Accelerator accelerator);

inline constexpr unsigned kvm_major = 10;
inline constexpr unsigned kvm_minor = 232;
inline constexpr std::uint64_t translation_cache_mib = 48;

struct Settings {
    static Settings read(const policy::OperatorConfig& config);

    bool enabled = false;
    Accelerator accelerator = Accelerator::kvm;
    std::string kernel = "/";
    std::string cache;                       // Empty: the default; see cache_folder().
    std::string qemu;                        // Empty: the distribution's.
    std::string virtiofsd;                   // Likewise.
    std::vector<std::string> allowed_paths;  // For the spec's `vm` object.
    int boot_timeout_ms = 0;

    std::string cache_folder() const;
};

// "on cpus=2 memory=1g". Every form asks for a VM, so an annotation cannot undo a floor.
struct Policy {
    static Policy parse(const policy::Written& written);

    std::optional<unsigned> cpus;
    std::optional<std::uint64_t> memory;
};

inline constexpr unsigned max_cpus = 64;
inline constexpr std::uint64_t min_memory = std::uint64_t{160} << 20;
inline constexpr std::uint64_t max_memory = std::uint64_t{1} << 40;

struct Size {
    unsigned cpus = 1;
    std::uint64_t memory = 0;  // The guest's RAM, in bytes.
};

// The container's memory limit, whichever way the config sets it.
std::optional<std::uint64_t> memory_limit_of(const cgroup::Resources& resources);

// What is asked for, and otherwise what lets the container use its limits. Throws if the memory
// that is asked for would be a way around the limit.
Size choose_size(const Policy& asked, const cgroup::Resources& resources);

// The host's cgroup has the helpers too, so it needs more of these than the container.
std::int64_t host_memory_limit(const Size& size, Accelerator accelerator);
std::int64_t host_pids_limit(std::int64_t limit, const Size& size);

}  // namespace stockade::vm
