// What the operator grants to VMs, and what a container asks for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/policy/operator_config.hpp"

namespace stockade::vm {

// Of the annotation, the floor and the operator config's section.
inline constexpr std::string_view key = "vm";

enum class Accelerator { kvm, tcg };
std::string_view name_of(Accelerator accelerator);

inline constexpr unsigned kvm_major = 10;
inline constexpr unsigned kvm_minor = 232;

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

}  // namespace stockade::vm
