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

}  // namespace stockade::vm
