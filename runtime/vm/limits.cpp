#include "runtime/vm/limits.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/quantities.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::vm {
namespace {

constexpr std::uint64_t mib = std::uint64_t{1} << 20;

// What the guest's kernel and init keep for themselves. Its page tables add a 32nd of the rest.
constexpr std::uint64_t guest_reserve = 96 * mib;
constexpr std::uint64_t helper_reserve = 96 * mib;
constexpr std::uint64_t default_memory = 1024 * mib;

// "0-3,7" has five. One that is malformed is refused where the cgroup is made.
std::optional<std::uint64_t> count_cpus(std::string_view list) {
    std::uint64_t count = 0;
    for (const std::string_view range : text::words(list, ", ")) {
        const auto first = text::to_integer<std::uint32_t>(range.substr(0, range.find('-')));
        const auto last = text::to_integer<std::uint32_t>(range.substr(range.find('-') + 1));
        if (first && last && *first <= *last) count += std::uint64_t{*last} - *first + 1;
    }
    return count > 0 ? std::optional(count) : std::nullopt;
}

unsigned cpus_for(const cgroup::Cpu& cpu) {
    std::optional<std::uint64_t> cpus = count_cpus(cpu.cpus);
    if (cpu.quota > 0) {
        constexpr std::uint64_t default_period = 100'000;
        const std::uint64_t period = cpu.period > 0U ? *cpu.period : default_period;
        const std::uint64_t enough = (static_cast<std::uint64_t>(*cpu.quota) - 1) / period + 1;
        cpus = std::min(cpus.value_or(enough), enough);
    }
    return static_cast<unsigned>(std::min<std::uint64_t>(cpus.value_or(1), max_cpus));
}

std::uint64_t round_up(std::uint64_t bytes) {
    constexpr std::uint64_t unit = 2 * mib;
    return (bytes + unit - 1) / unit * unit;
}

const std::string* find_unified(const cgroup::Resources& resources, std::string_view file) {
    for (const auto& [name, value] : resources.unified) {
        if (name == file) return &value;
    }
    return nullptr;
}

std::int64_t with_helpers(std::int64_t pids_limit, const Size& size) {
    constexpr std::int64_t helper_threads = 64;
    const bool is_limited = pids_limit > 0 && pids_limit < INT32_MAX;
    return is_limited ? pids_limit + helper_threads + size.cpus : pids_limit;
}

}  // namespace

bool changes_memory_limit(const cgroup::Resources& resources) {
    return resources.memory.limit.value_or(0) != 0 ||
           find_unified(resources, "memory.max") != nullptr;
}

std::optional<std::uint64_t> memory_limit_of(const cgroup::Resources& resources) {
    if (const std::string* value = find_unified(resources, "memory.max")) {
        const auto bytes = text::parse_bytes(text::trim(*value));
        return bytes ? std::optional<std::uint64_t>(*bytes) : std::nullopt;
    }
    if (resources.memory.limit > 0) return *resources.memory.limit;
    return std::nullopt;
}

Size choose_size(const Policy& asked, const cgroup::Resources& resources) {
    Size size{asked.cpus.value_or(cpus_for(resources.cpu)),
              round_up(asked.memory.value_or(default_memory))};
    const auto limit = memory_limit_of(resources);
    if (!limit) return size;
    const std::uint64_t wanted = std::min(*limit, max_memory);
    const std::uint64_t enough =
        std::clamp(round_up(wanted + wanted / 32 + guest_reserve), min_memory, max_memory);
    if (!asked.memory) size.memory = enough;
    if (size.memory > enough) {
        throw Error("vm: a guest of {} MiB would exceed the container's memory limit of {} MiB",
                    size.memory / mib, *limit / mib);
    }
    return size;
}

cgroup::Resources guest_limits(const cgroup::Resources& resources) {
    cgroup::Resources guest{.pids_limit = resources.pids_limit};
    if (const auto limit = memory_limit_of(resources)) {
        guest.memory.limit = static_cast<std::int64_t>(*limit);
    }
    for (const char* file : {"memory.high", "memory.oom.group", "pids.max"}) {
        const std::string* value = find_unified(resources, file);
        if (value != nullptr) guest.unified.emplace_back(file, *value);
    }
    return guest;
}

cgroup::Resources host_limits(cgroup::Resources resources, const Size& size) {
    // Below the guest's RAM, either would stall or kill the whole VM.
    std::erase_if(resources.unified, [](const auto& each) {
        return each.first == "memory.max" || each.first == "memory.high";
    });
    if (resources.pids_limit) resources.pids_limit = with_helpers(*resources.pids_limit, size);
    for (auto& [file, value] : resources.unified) {
        const auto limit = text::to_integer<std::int64_t>(text::trim(value));
        if (file == "pids.max" && limit) value = std::to_string(with_helpers(*limit, size));
    }
    return resources;
}

std::int64_t host_memory_limit(const Size& size, Accelerator accelerator) {
    const std::uint64_t translations = accelerator == Accelerator::tcg ? translation_cache_mib : 0;
    // QEMU and virtiofsd each have page tables for the guest's memory, and so has KVM.
    return static_cast<std::int64_t>(
        round_up(size.memory + size.memory / 128 + helper_reserve + translations * mib));
}

}  // namespace stockade::vm
