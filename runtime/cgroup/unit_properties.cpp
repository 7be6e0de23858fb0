#include "runtime/cgroup/unit_properties.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "runtime/cgroup/devices.hpp"
#include "runtime/cgroup/limits.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup::systemd {
namespace {

using Properties = std::vector<Property>;
using Names = std::pair<std::string_view, const char*>;

constexpr std::uint64_t infinity = UINT64_MAX;
constexpr std::uint64_t microseconds_per_second = 1'000'000;

// Files that contain one number, each with the property that systemd sets it from.
constexpr Names plain_limits[] = {
    {"memory.max", "MemoryMax"},      {"memory.high", "MemoryHigh"},
    {"memory.low", "MemoryLow"},      {"memory.swap.max", "MemorySwapMax"},
    {"memory.min", "MemoryMin"},      {"memory.limit_in_bytes", "MemoryLimit"},
    {"cpu.weight", "CPUWeight"},      {"cpu.shares", "CPUShares"},
    {"blkio.weight", "BlockIOWeight"}};
constexpr Names io_limits[] = {{"rbps", "IOReadBandwidthMax"},
                               {"wbps", "IOWriteBandwidthMax"},
                               {"riops", "IOReadIOPSMax"},
                               {"wiops", "IOWriteIOPSMax"}};

Variant uint64(std::uint64_t number) {
    return {"t", {std::to_string(number)}};
}

[[noreturn]] void refuse(const Setting& setting) {
    throw Error("linux.resources.{}: '{}' is not a valid value", setting.field, setting.value);
}

// A number as the kernel reads it, perhaps with a binary suffix.
std::uint64_t amount(const Setting& setting, std::string_view word) {
    word = text::trim(word);
    if (word == "max" || word.starts_with('-')) return infinity;
    const size_t suffix =
        word.empty() ? std::string_view::npos : std::string_view("kKmMgGtT").find(word.back());
    const size_t shift = suffix == std::string_view::npos ? 0 : (suffix / 2 + 1) * 10;
    if (shift != 0) word.remove_suffix(1);
    const auto number = text::to_integer<std::uint64_t>(word);
    if (!number || *number > infinity >> shift) refuse(setting);
    return *number << shift;
}

void add_quota(Properties& out, std::uint64_t quota, std::uint64_t period) {
    if (period != 0) out.push_back({"CPUQuotaPeriodUSec", uint64(period)});
    std::uint64_t per_second = infinity;
    if (quota < infinity / microseconds_per_second / 2) {
        // systemd keeps whole percents of a CPU.
        constexpr std::uint64_t percent = microseconds_per_second / 100;
        constexpr std::uint64_t default_period = 100'000;
        per_second = quota * microseconds_per_second / (period != 0 ? period : default_period);
        per_second = (per_second + percent - 1) / percent * percent;
    }
    out.push_back({"CPUQuotaPerSecUSec", uint64(per_second)});
}

// Converts "0-2,9" to a bit mask, lowest byte first.
Variant bit_mask(const Setting& setting) {
    constexpr unsigned max_number = 65535;
    std::vector<unsigned> bytes;
    for (const std::string_view range : text::words(setting.value, ", \n")) {
        const size_t dash = range.find('-');
        const auto first = text::to_integer<unsigned>(range.substr(0, dash));
        const auto last = text::to_integer<unsigned>(range.substr(dash + 1));
        if (!first || !last || *first > *last || *last > max_number) refuse(setting);
        bytes.resize(std::max<size_t>(bytes.size(), *last / 8 + 1));
        for (unsigned bit = *first; bit <= *last; ++bit) bytes[bit / 8] |= 1U << bit % 8;
    }
    Variant mask{"ay", {std::to_string(bytes.size())}};
    for (const unsigned byte : bytes) mask.words.push_back(std::to_string(byte));
    return mask;
}

// From a line such as "8:0 rbps=1024 wiops=max".
void add_io_limits(Properties& out, const Setting& setting) {
    const auto words = text::words(setting.value);
    for (size_t at = 1; at < words.size(); ++at) {
        const size_t equals = words[at].find('=');
        const auto* kind = std::ranges::find(io_limits, words[at].substr(0, equals), &Names::first);
        if (kind == std::end(io_limits)) refuse(setting);
        const std::string rate = std::to_string(amount(setting, words[at].substr(equals + 1)));
        out.push_back(
            {kind->second, {"a(st)", {"1", fmt::format("/dev/block/{}", words[0]), rate}}});
    }
}

void add_setting(Properties& out, const Setting& setting, bool v2) {
    const std::string& file = setting.file;
    const auto* plain = std::ranges::find(plain_limits, file, &Names::first);
    if (plain != std::end(plain_limits)) {
        out.push_back({plain->second, uint64(amount(setting, setting.value))});
    } else if (file == "pids.max") {
        // systemd refuses 0, and 1 forbids a fork just as well.
        out.push_back(
            {"TasksMax", uint64(std::max<std::uint64_t>(amount(setting, setting.value), 1))});
    } else if (file == "cpu.max") {
        const auto words = text::words(setting.value);
        if (words.empty() || words.size() > 2) refuse(setting);
        add_quota(out, amount(setting, words[0]),
                  words.size() == 2 ? amount(setting, words[1]) : 0);
    } else if (v2 && (file == "cpuset.cpus" || file == "cpuset.mems")) {
        out.push_back(
            {file == "cpuset.cpus" ? "AllowedCPUs" : "AllowedMemoryNodes", bit_mask(setting)});
    } else if (file == "io.max") {
        add_io_limits(out, setting);
    } else if (file == "io.bfq.weight" && text::to_integer<unsigned>(setting.other_value)) {
        out.push_back({"IOWeight", uint64(amount(setting, setting.other_value))});
    } else if (file == "io.weight") {
        // A line for one device has no property, and systemd leaves it alone.
        const auto words = text::words(setting.value);
        if (words.size() == 1 || (words.size() == 2 && words[0] == "default")) {
            out.push_back({"IOWeight", uint64(amount(setting, words.back()))});
        }
    } else if (file == "memory.zswap.max") {
        out.push_back({"MemoryZSwapMax", uint64(amount(setting, setting.value)), 253});
    } else if (file == "memory.oom.group" && amount(setting, setting.value) != 0) {
        out.push_back({"OOMPolicy", {"s", {"kill"}}, 253});
    }
}

// systemd's own names end in "USec" where those of its unit files end in "Sec".
void convert_seconds(Property& property) {
    std::string& name = property.name;
    if (name.size() <= 3 || !name.ends_with("Sec") || std::islower(name[name.size() - 4]) == 0) {
        return;
    }
    const Variant& value = property.value;
    const bool is_number = value.signature.find_first_of("ynqiuxtd") == 0;
    const double seconds = is_number ? std::strtod(value.words[0].c_str(), nullptr) : -1;
    if (!(seconds >= 0 && seconds < 1e13)) throw Error("must be a number of seconds");
    name.insert(name.size() - 3, "U");
    property.value = uint64(static_cast<std::uint64_t>(seconds * microseconds_per_second));
}

Property annotated_property(const std::string& name, const std::string& value) {
    const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0; };
    if (name.size() < 3 || !std::ranges::all_of(name, is_letter)) {
        throw Error("'{}' is not the name of a property", name);
    }
    // These could put host processes in the scope, or move the scope away from its recorded path.
    if (name == "PIDs" || name == "PIDFDs" || name == "Slice") {
        throw Error("is the runtime's to set");
    }
    Property property{name, parse_variant(value)};
    convert_seconds(property);
    return property;
}

}  // namespace

Properties limit_properties(const Resources& resources, bool v2) {
    Properties out;
    const std::vector<Setting> settings = v2 ? v2_settings(resources) : v1_settings(resources);
    for (const Setting& setting : settings) add_setting(out, setting, v2);
    // systemd's word for idle is a weight of 0.
    if (v2 && makes_idle(settings)) out.push_back({"CPUWeight", uint64(0), 252});
    const std::int64_t quota = resources.cpu.quota.value_or(0);
    const std::uint64_t period = resources.cpu.period.value_or(0);
    if (!v2 && (quota != 0 || period != 0)) add_quota(out, quota > 0 ? quota : infinity, period);
    return out;
}

Properties device_properties(const std::vector<DeviceRule>& rules) {
    DevicePolicy policy = device_policy(rules);
    if (policy.allows_all()) return {};
    if (policy.allow_by_default) policy = device_policy({});  // systemd has no list of denials.

    Variant allowed{"a(ss)", {""}};
    for (const DeviceSet& each : policy.exceptions) {
        const char* kind = each.type == 'b' ? "block" : "char";
        if (each.major == DeviceSet::any) {
            if (each.minor != DeviceSet::any) continue;
            allowed.words.push_back(fmt::format("{}-*", kind));
        } else if (each.minor == DeviceSet::any) {
            allowed.words.push_back(fmt::format("{}-{}", kind, each.major));
        } else {
            allowed.words.push_back(fmt::format("/dev/{}/{}:{}", kind, each.major, each.minor));
        }
        allowed.words.push_back(each.access_letters());
    }
    allowed.words[0] = std::to_string(allowed.words.size() / 2);
    return {{"DevicePolicy", {"s", {"strict"}}}, {"DeviceAllow", std::move(allowed)}};
}

Properties annotated_properties(
    const std::vector<std::pair<std::string, std::string>>& annotations) {
    constexpr std::string_view prefix = "org.systemd.property.";
    Properties out;
    for (const auto& annotation : annotations) {
        if (!annotation.first.starts_with(prefix)) continue;
        out.push_back(in_context(fmt::format("annotations[\"{}\"]", annotation.first), [&] {
            return annotated_property(annotation.first.substr(prefix.size()), annotation.second);
        }));
    }
    return out;
}

}  // namespace stockade::cgroup::systemd
