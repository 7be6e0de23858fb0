// Writes the settings of limits.hpp to a container's cgroups, and reads back what they replace.
#include <algorithm>

#include "runtime/cgroup/files.hpp"
#include "runtime/cgroup/limits.hpp"
#include "runtime/cgroup/tree.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup {
namespace {

// Returns the errno, which is ENOENT if the kernel has neither of the setting's files.
int write_setting(const Directory& directory, const Setting& setting) {
    const int error = try_write(directory.file(setting.file), setting.value);
    // For a device that BFQ does not schedule, the file exists but refuses the write.
    if ((error != ENOENT && error != EOPNOTSUPP) || setting.other_file.empty()) return error;
    return try_write(directory.file(setting.other_file), setting.other_value);
}

[[noreturn]] void throw_refusal(const Directory& directory, const Setting& setting, int error) {
    if (error == ENOENT) {
        const std::string controller = setting.controller();
        if (directory.is_v2() && controller != "cgroup" && !has_controller(directory, controller)) {
            throw Error("linux.resources.{}: the {} controller is not available in '{}'",
                        setting.field, controller, directory.path);
        }
        throw Error("linux.resources.{}: this host's cgroups have no {}", setting.field,
                    setting.file);
    }
    if (error == EBUSY && setting.file.ends_with(".limit_in_bytes")) {
        throw Error("linux.resources.{}: {} bytes is less than the container is using",
                    setting.field, setting.value);
    }
    throw SysError(error, "linux.resources.{}: set {} to '{}'", setting.field, setting.file,
                   setting.value);
}

// -1 stands for "max".
std::int64_t to_limit(std::string_view word) {
    return text::to_integer<std::int64_t>(text::trim(word)).value_or(-1);
}

void complete_cpu(const Directory& directory, Cpu& cpu) {
    const bool has_quota = cpu.quota.value_or(0) != 0;
    if (has_quota == (cpu.period.value_or(0) != 0)) return;
    const auto read = [&](const char* name) { return try_read(directory.file(name)).value_or(""); };
    const std::string both =
        directory.is_v2() ? read("cpu.max") : read("cpu.cfs_quota_us") + read("cpu.cfs_period_us");
    const auto words = text::words(both);
    if (words.size() != 2) return;
    if (has_quota) {
        cpu.period = to_limit(words[1]);
    } else {
        cpu.quota = to_limit(words[0]);
    }
}

void complete_v2_memory(const Directory& directory, Memory& memory) {
    const auto read = [&](const char* name) {
        return to_limit(try_read(directory.file(name)).value_or(""));
    };
    // v1 refuses a limit below the current usage, but v2 accepts it and kills processes.
    if (memory.check_before_update && memory.limit > 0 && read("memory.current") > *memory.limit) {
        throw Error("linux.resources.memory.limit: {} bytes is less than the container is using",
                    *memory.limit);
    }
    if (memory.swap > 0 && memory.limit.value_or(0) == 0) memory.limit = read("memory.max");
}

}  // namespace

void require_controllers(const Location& location, const std::vector<Setting>& settings) {
    for (const Setting& setting : settings) {
        const bool lifts_limit = setting.value == "max" || setting.value == "-1";
        if (lifts_limit || location.find(setting.controller()) != nullptr) continue;
        throw Error("linux.resources.{}: the container has no {} cgroup to apply it to",
                    setting.field, setting.controller());
    }
}

void apply_settings(const Location& location, const std::vector<Setting>& settings) {
    // The kernel checks some values against others (memory against swap, quota against period and
    // burst), so the right order depends on the old values. A refused write is retried last.
    std::vector<std::pair<const Directory*, const Setting*>> refused;
    for (const Setting& setting : settings) {
        const Directory* directory = location.find(setting.controller());
        if (directory == nullptr) continue;
        int error = write_setting(*directory, setting);
        if (error == ENOENT && directory->is_v2()) {
            enable_controllers(*directory);
            error = write_setting(*directory, setting);
        }
        if (error == EINVAL) {
            refused.emplace_back(directory, &setting);
        } else if (error != 0 && !(error == ENOENT && setting.optional)) {
            throw_refusal(*directory, setting, error);
        }
    }
    for (const auto& [directory, setting] : refused) {
        const int error = write_setting(*directory, *setting);
        if (error != 0) throw_refusal(*directory, *setting, error);
    }
}

std::vector<Setting> current_values(const Location& location,
                                    const std::vector<Setting>& settings) {
    std::vector<Setting> values;
    for (const Setting& setting : settings) {
        const Directory* directory = location.find(setting.controller());
        if (directory == nullptr) continue;
        // Only these files contain one value that can be written back as it was read.
        const bool restorable = setting.file.starts_with("cpu") || setting.file == "pids.max" ||
                                setting.file.ends_with("_in_bytes") ||
                                (setting.is_early() && !setting.field.starts_with("unified") &&
                                 setting.file != "memory.oom_control");
        if (!restorable) continue;
        if (const auto value = try_read(directory->file(setting.file))) {
            const std::string_view trimmed = text::trim(*value);
            values.push_back(
                {setting.field, setting.file, std::string(trimmed.empty() ? "\n" : trimmed)});
        }
    }
    std::ranges::reverse(values);
    return values;
}

void complete_update(const Location& location, Resources& resources) {
    if (const Directory* cpu = location.find("cpu")) complete_cpu(*cpu, resources.cpu);
    if (location.on_v2_host()) complete_v2_memory(location.directories[0], resources.memory);
}

}  // namespace stockade::cgroup
