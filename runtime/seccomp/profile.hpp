// A seccomp profile as plain data, and the names that runtime-spec gives its parts.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stockade::seccomp {

enum class Action : std::uint8_t {
    kill_thread,
    kill_process,
    trap,
    error,
    trace,
    allow,
    log,
    notify
};

enum class Operator : std::uint8_t {
    not_equal,
    less,
    less_or_equal,
    equal,
    greater_or_equal,
    greater,
    masked_equal,  // (argument & value) == value_two
};

inline constexpr unsigned argument_count = 6;

struct Condition {
    unsigned index = 0;
    Operator op = Operator::equal;
    std::uint64_t value = 0;
    std::uint64_t value_two = 0;

    auto operator<=>(const Condition&) const = default;
};

struct Rule {
    std::vector<std::string> names;
    Action action = Action::allow;
    std::optional<std::uint16_t> errno_ret;  // Absent: EPERM.
    // All must be true. If two test the same argument, any one is enough, as with runc.
    std::vector<Condition> args;
};

struct Profile {
    Action default_action = Action::error;
    std::optional<std::uint16_t> default_errno_ret;
    std::vector<std::uint32_t> architectures;  // From architecture_names. The native is implied.
    std::optional<unsigned> flags;             // From flag_names. Absent: SPEC_ALLOW.
    std::string listener_path;
    std::string listener_metadata;
    std::vector<Rule> syscalls;
};

template <class Value>
struct Named {
    std::string_view name;
    Value value;
};

inline constexpr auto action_names = std::to_array<Named<Action>>({
    {"SCMP_ACT_ALLOW", Action::allow},
    {"SCMP_ACT_ERRNO", Action::error},
    {"SCMP_ACT_KILL", Action::kill_thread},
    {"SCMP_ACT_KILL_PROCESS", Action::kill_process},
    {"SCMP_ACT_KILL_THREAD", Action::kill_thread},
    {"SCMP_ACT_LOG", Action::log},
    {"SCMP_ACT_NOTIFY", Action::notify},
    {"SCMP_ACT_TRACE", Action::trace},
    {"SCMP_ACT_TRAP", Action::trap},
});

inline constexpr auto operator_names = std::to_array<Named<Operator>>({
    {"SCMP_CMP_EQ", Operator::equal},
    {"SCMP_CMP_GE", Operator::greater_or_equal},
    {"SCMP_CMP_GT", Operator::greater},
    {"SCMP_CMP_LE", Operator::less_or_equal},
    {"SCMP_CMP_LT", Operator::less},
    {"SCMP_CMP_MASKED_EQ", Operator::masked_equal},
    {"SCMP_CMP_NE", Operator::not_equal},
});

// The values are the kernel's.
inline constexpr auto flag_names = std::to_array<Named<unsigned>>({
    {"SECCOMP_FILTER_FLAG_TSYNC", 1U << 0},
    {"SECCOMP_FILTER_FLAG_LOG", 1U << 1},
    {"SECCOMP_FILTER_FLAG_SPEC_ALLOW", 1U << 2},
    {"SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV", 1U << 5},
});

// The values are libseccomp's tokens, which for all but x32 are the kernel's AUDIT_ARCH numbers.
inline constexpr auto architecture_names = std::to_array<Named<std::uint32_t>>({
    {"SCMP_ARCH_AARCH64", 0xc00000b7},     {"SCMP_ARCH_ARM", 0x40000028},
    {"SCMP_ARCH_LOONGARCH64", 0xc0000102}, {"SCMP_ARCH_M68K", 0x00000004},
    {"SCMP_ARCH_MIPS", 0x00000008},        {"SCMP_ARCH_MIPS64", 0x80000008},
    {"SCMP_ARCH_MIPS64N32", 0xa0000008},   {"SCMP_ARCH_MIPSEL", 0x40000008},
    {"SCMP_ARCH_MIPSEL64", 0xc0000008},    {"SCMP_ARCH_MIPSEL64N32", 0xe0000008},
    {"SCMP_ARCH_PARISC", 0x0000000f},      {"SCMP_ARCH_PARISC64", 0x8000000f},
    {"SCMP_ARCH_PPC", 0x00000014},         {"SCMP_ARCH_PPC64", 0x80000015},
    {"SCMP_ARCH_PPC64LE", 0xc0000015},     {"SCMP_ARCH_RISCV64", 0xc00000f3},
    {"SCMP_ARCH_S390", 0x00000016},        {"SCMP_ARCH_S390X", 0x80000016},
    {"SCMP_ARCH_SH", 0x4000002a},          {"SCMP_ARCH_SHEB", 0x0000002a},
    {"SCMP_ARCH_X32", 0x4000003e},         {"SCMP_ARCH_X86", 0x40000003},
    {"SCMP_ARCH_X86_64", 0xc000003e},
});

// Whether the action passes on a number, so that `errno_ret` means something.
constexpr bool takes_errno(Action action) {
    return action == Action::error || action == Action::trace;
}

}  // namespace stockade::seccomp
