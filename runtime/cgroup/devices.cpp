#include "runtime/cgroup/devices.hpp"

#include <linux/bpf.h>

#include <algorithm>

#include "runtime/cgroup/files.hpp"
#include "runtime/sys/bpf.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::cgroup {
namespace {

constexpr std::int64_t any = DeviceSet::any;

// Engines send "deny all" and expect the runtime to allow these.
constexpr DeviceSet standard_devices[] = {
    {'c', any, any, DeviceSet::mknod},  // Making a node gives no access to it.
    {'b', any, any, DeviceSet::mknod},
    {'c', 1, 3},      // null
    {'c', 1, 5},      // zero
    {'c', 1, 7},      // full
    {'c', 1, 8},      // random
    {'c', 1, 9},      // urandom
    {'c', 5, 0},      // tty
    {'c', 5, 2},      // ptmx
    {'c', 136, any},  // pts/*
    {'c', 10, 200},   // net/tun
};

constexpr std::pair<char, unsigned> access_letters[] = {
    {'r', DeviceSet::read}, {'w', DeviceSet::write}, {'m', DeviceSet::mknod}};

unsigned access_of(std::string_view letters) {
    if (letters.find_first_not_of("rwm") != std::string_view::npos) {
        throw Error("'{}' is not made of r, w and m", letters);
    }
    unsigned access = 0;
    for (const auto& [letter, bit] : access_letters) {
        if (letters.empty() || letters.find(letter) != std::string_view::npos) access |= bit;
    }
    return access;
}

bool covers(const DeviceSet& wide, const DeviceSet& narrow) {
    return wide.type == narrow.type && (wide.major == any || wide.major == narrow.major) &&
           (wide.minor == any || wide.minor == narrow.minor);
}

bool overlap(const DeviceSet& a, const DeviceSet& b) {
    const auto meet = [](std::int64_t x, std::int64_t y) { return x == any || y == any || x == y; };
    return a.type == b.type && meet(a.major, b.major) && meet(a.minor, b.minor) &&
           (a.access & b.access) != 0;
}

void amend(DevicePolicy& policy, bool allow, const DeviceSet& devices) {
    std::vector<DeviceSet>& exceptions = policy.exceptions;
    if (allow != policy.allow_by_default) {
        for (DeviceSet& each : exceptions) {
            if (!covers(each, devices) || !covers(devices, each)) continue;
            each.access |= devices.access;
            return;
        }
        return exceptions.push_back(devices);
    }
    for (DeviceSet& each : exceptions) {
        if (covers(devices, each)) {
            each.access &= ~devices.access;
        } else if (overlap(devices, each)) {
            throw Error("cannot {} '{}', which is a part of the earlier '{}'",
                        allow ? "allow" : "deny", devices.text(), each.text());
        }
    }
    std::erase_if(exceptions, [](const DeviceSet& each) { return each.access == 0; });
}

void amend(DevicePolicy& policy, const DeviceRule& rule) {
    DeviceSet devices{rule.type, rule.major.value_or(any), rule.minor.value_or(any),
                      access_of(rule.access)};
    for (const std::int64_t number : {devices.major, devices.minor}) {
        if (number < any || number > INT32_MAX) throw Error("{} is not a device number", number);
    }
    if (devices == DeviceSet{'a'}) {
        policy = {.allow_by_default = rule.allow};
        return;
    }
    for (const char type : {'b', 'c'}) {
        devices.type = type;
        if (rule.type == 'a' || rule.type == type) amend(policy, rule.allow, devices);
    }
}

void write_lists(const Directory& directory, const DevicePolicy& policy) {
    std::string for_all = directory.file("devices.deny");
    std::string for_exceptions = directory.file("devices.allow");
    if (policy.allow_by_default) std::swap(for_all, for_exceptions);

    // EPERM means that the parent cgroup denies what we would allow. That is an error only for a
    // device that a rule names; "allow all" just gives the container what the parent has.
    const int error = try_write(for_all, "a");
    if (error != 0 && !(error == EPERM && policy.allow_by_default)) {
        throw SysError(error, "linux.resources.devices: write to '{}'", for_all);
    }
    const Fd list = sys::open_at(FdRef::cwd(), for_exceptions, O_WRONLY);
    for (const DeviceSet& devices : policy.exceptions) {
        const std::string line = devices.text();
        if (::write(list.get(), line.data(), line.size()) >= 0) continue;
        const bool is_standard = std::ranges::count(standard_devices, devices) != 0;
        if (errno == EPERM && is_standard && !policy.allow_by_default) continue;
        throw SysError(errno, "linux.resources.devices: write '{}' to '{}'", line, for_exceptions);
    }
}

// Builds a BPF program as a list of cases, each of which tests the request and gives a verdict.
class Filter {
public:
    // Goes on to the next case if `(field & mask) JUMP value` is true.
    void skip_if(size_t field, std::uint32_t mask, std::uint8_t jump, std::int64_t value) {
        // Loading the field again for each test saves the verifier from tracking it across cases.
        code_.push_back({.code = BPF_LDX | BPF_MEM | BPF_W,
                         .dst_reg = BPF_REG_2,
                         .src_reg = BPF_REG_1,
                         .off = static_cast<std::int16_t>(field)});
        if (mask != UINT32_MAX) add(BPF_ALU | BPF_AND | BPF_K, BPF_REG_2, mask);
        skips_.push_back(code_.size());
        add(BPF_JMP | jump | BPF_K, BPF_REG_2, value);
    }

    void end_case(bool allow) {
        add(BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, allow ? 1 : 0);
        add(BPF_JMP | BPF_EXIT, 0, 0);
        for (const size_t at : skips_) {
            code_[at].off = static_cast<std::int16_t>(code_.size() - at - 1);
        }
        skips_.clear();
    }

    const std::vector<bpf_insn>& code() const { return code_; }

private:
    void add(int code, int target, std::int64_t value) {
        code_.push_back({.code = static_cast<std::uint8_t>(code),
                         .dst_reg = static_cast<std::uint8_t>(target & 0xf),
                         .imm = static_cast<std::int32_t>(value)});
    }

    std::vector<bpf_insn> code_;
    std::vector<size_t> skips_;
};

void attach_filter(const Directory& directory, const DevicePolicy& policy) {
    using Context = bpf_cgroup_dev_ctx;
    constexpr size_t kind = offsetof(Context, access_type);  // access << 16 | type
    Filter filter;
    for (const DeviceSet& each : policy.exceptions) {
        filter.skip_if(kind, 0xffff, BPF_JNE,
                       each.type == 'b' ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR);
        // As in v1, an allow rule must cover every requested access, and a deny rule any one.
        if (policy.allow_by_default) {
            filter.skip_if(kind, each.access << 16, BPF_JEQ, 0);
        } else if (each.access != DeviceSet::all) {
            filter.skip_if(kind, (DeviceSet::all & ~each.access) << 16, BPF_JNE, 0);
        }
        if (each.major != any) {
            filter.skip_if(offsetof(Context, major), UINT32_MAX, BPF_JNE, each.major);
        }
        if (each.minor != any) {
            filter.skip_if(offsetof(Context, minor), UINT32_MAX, BPF_JNE, each.minor);
        }
        filter.end_case(!policy.allow_by_default);
    }
    filter.end_case(policy.allow_by_default);
    in_context("linux.resources.devices", [&] {
        sys::attach_device_filter(sys::open_directory(FdRef::cwd(), directory.path), filter.code());
    });
}

}  // namespace

std::string DeviceSet::access_letters() const {
    std::string letters;
    for (const auto& [letter, bit] : cgroup::access_letters) {
        if ((access & bit) != 0) letters += letter;
    }
    return letters;
}

std::string DeviceSet::text() const {
    const auto number = [](std::int64_t n) { return n == any ? "*" : std::to_string(n); };
    return fmt::format("{} {}:{} {}", type, number(major), number(minor), access_letters());
}

DevicePolicy device_policy(const std::vector<DeviceRule>& rules) {
    DevicePolicy policy;
    size_t index = 0;
    try {
        for (; index < rules.size(); ++index) amend(policy, rules[index]);
        for (const DeviceSet& devices : standard_devices) amend(policy, true, devices);
    } catch (const Error& error) {
        const std::string where =
            index < rules.size() ? fmt::format("[{}]", index) : ": for the standard devices";
        throw Error("linux.resources.devices{}: {}", where, error.what());
    }
    return policy;
}

bool can_restrict_devices(const Location& location) {
    return location.find("devices") != nullptr && sys::is_host_root();
}

void restrict_devices(const Directory& directory, const DevicePolicy& policy) {
    if (!directory.is_v2()) {
        write_lists(directory, policy);
    } else if (!policy.allows_all()) {
        attach_filter(directory, policy);
    }
}

}  // namespace stockade::cgroup
