#include "runtime/vm/settings.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/quantities.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::vm {
namespace {

constexpr std::uint64_t mib = std::uint64_t{1} << 20;
constexpr std::string_view accelerators[] = {"kvm", "tcg"};

// What the guest's kernel and init keep for themselves. Its page tables add a 32nd of the rest.
constexpr std::uint64_t guest_reserve = 96 * mib;
constexpr std::uint64_t helper_reserve = 96 * mib;
constexpr std::uint64_t default_memory = 1024 * mib;

unsigned checked_cpus(const policy::Written& written, std::string_view word,
                      std::string_view value) {
    const auto cpus = text::to_integer<unsigned>(value);
    if (!cpus || *cpus < 1 || *cpus > max_cpus) {
        written.reject(word, fmt::format("not a number of CPUs from 1 to {}", max_cpus));
    }
    return *cpus;
}

std::uint64_t checked_memory(const policy::Written& written, std::string_view word,
                             std::string_view value) {
    const auto bytes = static_cast<std::uint64_t>(text::parse_bytes(value).value_or(0));
    if (bytes < min_memory || bytes > max_memory) {
        written.reject(word, fmt::format("not a size from {}m to {}g, such as 512m",
                                         min_memory / mib, max_memory >> 30));
    }
    return bytes;
}

Policy parse_json(const policy::Written& written) {
    const json::Document document(written.json, written.origin);
    const json::Node root = document.root();
    root.allow_only({"cpus", "memory"});
    Policy asked;
    if (const json::Node cpus = root["cpus"]) asked.cpus = cpus.integer(1U, max_cpus);
    if (const json::Node memory = root["memory"]) {
        asked.memory = memory.kind() == json::Kind::number
                           ? memory.integer(min_memory, max_memory)
                           : checked_memory(written, "memory", memory.view());
    }
    return asked;
}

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

}  // namespace

std::string_view name_of(Accelerator accelerator) {
    return accelerators[static_cast<size_t>(accelerator)];
}

Settings Settings::read(const policy::OperatorConfig& config) {
    const json::Node node = config.section(key);
    node.allow_only({"enabled", "accelerator", "kernel", "cache", "qemu", "virtiofsd",
                     "allowedPaths", "bootTimeout"});
    Settings settings{.enabled = node["enabled"].boolean(),
                      .cache = policy::absolute_path(node["cache"]),
                      .qemu = policy::absolute_path(node["qemu"]),
                      .virtiofsd = policy::absolute_path(node["virtiofsd"]),
                      .allowed_paths = node["allowedPaths"].list(policy::absolute_path)};
    if (const json::Node kernel = node["kernel"]) settings.kernel = policy::absolute_path(kernel);
    if (const json::Node chosen = node["accelerator"]; chosen && chosen.view() != "kvm") {
        if (chosen.view() != "tcg") {
            chosen.reject(fmt::format("'{}' is not kvm or tcg", text::printable(chosen.view())));
        }
        settings.accelerator = Accelerator::tcg;
    }
    const json::Node timeout = node["bootTimeout"];
    const int usual = settings.accelerator == Accelerator::kvm ? 60 : 180;
    settings.boot_timeout_ms = 1000 * (timeout ? timeout.integer(1, 3600) : usual);
    return settings;
}

std::string Settings::cache_folder() const {
    if (!cache.empty()) return cache;
    return sys::is_host_root() ? "/var/cache/stockade/vm"
                               : sys::join_path(policy::data_directory(), "vm");
}

Policy Policy::parse(const policy::Written& written) {
    if (written.is_json()) return parse_json(written);
    Policy asked;
    for (const std::string& word : written.words) {
        const auto cpus = policy::after(word, "cpus=");
        const auto memory = policy::after(word, "memory=");
        if ((cpus && asked.cpus) || (memory && asked.memory)) written.reject(word, "given twice");
        if (cpus) {
            asked.cpus = checked_cpus(written, word, *cpus);
        } else if (memory) {
            asked.memory = checked_memory(written, word, *memory);
        } else if (word != "on") {
            constexpr std::string_view known[] = {"on", "cpus=", "memory="};
            const std::string stem = word.substr(0, std::min(word.find('='), word.size() - 1) + 1);
            written.reject(word, "not on, cpus=N or memory=SIZE" + text::suggestion(stem, known));
        }
    }
    return asked;
}

std::optional<std::uint64_t> memory_limit_of(const cgroup::Resources& resources) {
    for (const auto& [file, value] : resources.unified) {
        if (file != "memory.max") continue;
        const auto bytes = text::parse_bytes(text::trim(value));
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

std::int64_t host_memory_limit(const Size& size, Accelerator accelerator) {
    const std::uint64_t translations = accelerator == Accelerator::tcg ? translation_cache_mib : 0;
    // QEMU and virtiofsd each have page tables for the guest's memory, and so has KVM.
    return static_cast<std::int64_t>(
        round_up(size.memory + size.memory / 128 + helper_reserve + translations * mib));
}

std::int64_t host_pids_limit(std::int64_t limit, const Size& size) {
    constexpr std::int64_t helper_threads = 64;
    return limit > 0 && limit < INT32_MAX ? limit + helper_threads + size.cpus : limit;
}

}  // namespace stockade::vm
