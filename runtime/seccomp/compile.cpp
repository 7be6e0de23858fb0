#include "runtime/seccomp/compile.hpp"

#include <linux/seccomp.h>
#include <seccomp.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>

#include "runtime/seccomp/bpf.hpp"
#include "runtime/seccomp/cache.hpp"
#include "runtime/seccomp/compact.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::seccomp {
namespace {

using Context = std::unique_ptr<void, decltype(&seccomp_release)>;
using Names = std::set<std::string_view>;

// Ordinary calls are numbered from the ABI's first. Those of x32 and ARM alone lie above this.
constexpr std::uint32_t common_number_count = 512;

bool notifies(const Profile& profile) {
    return std::any_of(profile.syscalls.begin(), profile.syscalls.end(),
                       [](const Rule& rule) { return rule.action == Action::notify; });
}

// A process sends its listener to the runtime with `write`, before any agent could answer.
void require_loadable(const Profile& profile) {
    if (profile.default_action == Action::notify) {
        throw Error("defaultAction: SCMP_ACT_NOTIFY cannot be used as default action");
    }
    for (size_t index = 0; index < profile.syscalls.size(); ++index) {
        const Rule& rule = profile.syscalls[index];
        if (rule.action == Action::notify &&
            std::find(rule.names.begin(), rule.names.end(), "write") != rule.names.end()) {
            throw Error("syscalls[{}]: SCMP_ACT_NOTIFY cannot be used for the write syscall",
                        index);
        }
        for (const Condition& condition : rule.args) {
            if (condition.index < argument_count) continue;
            throw Error("syscalls[{}]: a system call has no argument {}", index, condition.index);
        }
    }
}

unsigned flags_of(const Profile& profile) {
    unsigned flags = profile.flags.value_or(SECCOMP_FILTER_FLAG_SPEC_ALLOW);
    // The process that loads the filter has one thread, and TSYNC would rule out a listener.
    flags &= ~static_cast<unsigned>(SECCOMP_FILTER_FLAG_TSYNC);
    if (notifies(profile)) return flags | SECCOMP_FILTER_FLAG_NEW_LISTENER;
    return flags & ~static_cast<unsigned>(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
}

Context make_context(Action action, std::optional<std::uint16_t> errno_ret,
                     std::string_view field) {
    Context context(seccomp_init(return_value(action, errno_ret)), seccomp_release);
    if (!context) throw Error("{}: this kernel does not offer it, or errno is too large", field);
    return context;
}

// Returns the ABIs that the filter covers. One that libseccomp does not know, or that has the
// other byte order, is left out: no process on this machine can use it.
std::vector<Abi> add_architectures(const Context& context, const Profile& profile) {
    std::vector<Abi> abis{Abi::native()};
    for (const std::uint32_t token : profile.architectures) {
        const int result = seccomp_arch_add(context.get(), token);
        if (result == -EEXIST || result == -EINVAL || result == -EDOM) continue;
        if (result < 0) throw SysError(-result, "architectures: add {:#x}", token);
        abis.push_back(Abi::of(token));
    }
    return abis;
}

scmp_arg_cmp comparison(const Condition& condition) {
    // In the order of Operator.
    constexpr std::array operators{SCMP_CMP_NE, SCMP_CMP_LT, SCMP_CMP_LE,       SCMP_CMP_EQ,
                                   SCMP_CMP_GE, SCMP_CMP_GT, SCMP_CMP_MASKED_EQ};
    return {condition.index, operators.at(static_cast<size_t>(condition.op)), condition.value,
            condition.value_two};
}

void add_rule(const Context& context, const std::string& name, const Rule& rule) {
    std::vector<scmp_arg_cmp> comparisons;
    comparisons.reserve(rule.args.size());
    for (const Condition& condition : rule.args) comparisons.push_back(comparison(condition));
    const auto add = [&](size_t count, const scmp_arg_cmp* first) {
        const int result = seccomp_rule_add_array(
            context.get(), return_value(rule.action, rule.errno_ret),
            seccomp_syscall_resolve_name(name.c_str()), static_cast<unsigned>(count), first);
        if (result == -EEXIST) throw Error("the rule for '{}' contradicts an earlier one", name);
        if (result < 0) throw SysError(-result, "add the rule for '{}'", name);
    };
    if (has_alternatives(rule)) {
        for (const scmp_arg_cmp& each : comparisons) add(1, &each);
    } else {
        add(comparisons.size(), comparisons.data());
    }
}

bool is_redundant(const Rule& rule, const Profile& profile) {
    return return_value(rule.action, rule.errno_ret) ==
           return_value(profile.default_action, profile.default_errno_ret);
}

// libseccomp's time grows with the square of the number of rules. A rule with conditions takes at
// least one instruction, so a profile that is plainly too large is refused before it is compiled.
void require_few_conditions(const Profile& profile) {
    std::set<std::pair<std::string_view, std::vector<Condition>>> distinct;
    const auto count = [&](std::string_view name, std::vector<Condition> conditions) {
        distinct.emplace(name, std::move(conditions));
        if (distinct.size() <= BPF_MAXINSNS) return;
        throw Error(
            "syscalls: more than {0} rules have conditions, and the kernel takes {0} instructions",
            BPF_MAXINSNS);
    };
    for (const Rule& rule : profile.syscalls) {
        if (rule.args.empty() || is_redundant(rule, profile)) continue;
        const bool alternatives = has_alternatives(rule);
        for (const std::string& name : rule.names) {
            if (alternatives) {
                for (const Condition& condition : rule.args) count(name, {condition});
            } else {
                count(name, rule.args);
            }
        }
    }
}

// The calls that get one verdict each, whatever their arguments. They are most of a profile, and
// libseccomp would need twenty times as long for them as a table does.
Names plain_calls(const Profile& profile) {
    Names plain;
    for (const Rule& rule : profile.syscalls) plain.insert(rule.names.begin(), rule.names.end());
    for (const Rule& rule : profile.syscalls) {
        if (rule.args.empty() || is_redundant(rule, profile)) continue;
        for (const std::string& name : rule.names) plain.erase(name);
    }
    for (const std::string_view name : multiplexed_calls()) plain.erase(name);
    return plain;
}

// Returns the names that are unknown.
std::vector<std::string> add_rules(const Context& context, const Profile& profile,
                                   const Names& plain) {
    std::vector<std::string> unknown;
    for (size_t index = 0; index < profile.syscalls.size(); ++index) {
        const Rule& rule = profile.syscalls[index];
        if (is_redundant(rule, profile)) continue;
        // This is libseccomp's only way to check an action without a rule.
        make_context(rule.action, rule.errno_ret, fmt::format("syscalls[{}].action", index));
        for (const std::string& name : rule.names) {
            if (!is_syscall(name)) unknown.push_back(name);
            if (plain.contains(name) || !libseccomp_knows(name)) continue;
            in_context(fmt::format("syscalls[{}]", index), [&] { add_rule(context, name, rule); });
        }
    }
    return unknown;
}

// Whether calls that are newer than the profile should fail with ENOSYS, on which a C library
// falls back to an older call, instead of with the default action.
bool hides_newer_calls(const Profile& profile) {
    const Action action = profile.default_action;
    if (action == Action::error) return profile.default_errno_ret != ENOSYS;
    return action != Action::allow && action != Action::log && action != Action::trace;
}

// libseccomp 2.5.4 merges the comparisons of one call wrongly when ranges are among them: with
// "below 5" and "above 2^32" it can match what neither does. These are the calls at risk.
Names calls_with_ranges(const Profile& profile) {
    const auto is_range = [](const Condition& each) {
        return each.op != Operator::equal && each.op != Operator::not_equal &&
               each.op != Operator::masked_equal;
    };
    Names names;
    for (const Rule& rule : profile.syscalls) {
        if (std::ranges::none_of(rule.args, is_range) || is_redundant(rule, profile)) continue;
        names.insert(rule.names.begin(), rule.names.end());
    }
    return names;
}

// The table that runs before libseccomp's program. It decides the calls in `own` and those that
// libseccomp has no name for, and returns ENOSYS for calls that are newer than the profile.
Table prologue_table(const Profile& profile, const Names& own, const Abi& abi) {
    Table table{.abi = abi};
    for (const Rule& rule : profile.syscalls) {
        for (const std::string& name : rule.names) {
            const auto number = abi.number_of(name);
            if (!number) continue;
            const bool ordinary = *number - abi.first < common_number_count;
            if (ordinary && hides_newer_calls(profile))
                table.newest = std::max(table.newest, number);
            if (own.contains(name) || !libseccomp_knows(name)) {
                if (!is_redundant(rule, profile)) table.add(*number, rule);
            } else if (!ordinary) {
                table.cases.push_back({.number = *number});
            }
        }
    }
    // As with libseccomp, a rule without conditions overrides those that have some.
    std::stable_partition(table.cases.begin(), table.cases.end(),
                          [](const Case& each) { return each.conditions.empty(); });
    const Verdict otherwise = return_value(profile.default_action, profile.default_errno_ret);
    for (const std::string_view name : own) {
        if (const auto number = abi.number_of(std::string(name)))
            table.cases.push_back({*number, {}, otherwise});
    }
    return table;
}

std::vector<sock_filter> prologue(const Profile& profile, Names own, const std::vector<Abi>& abis) {
    own.merge(calls_with_ranges(profile));
    std::vector<Table> tables;
    for (const Abi& abi : abis) {
        Table table = prologue_table(profile, own, abi);
        if (table.newest || !table.cases.empty()) tables.push_back(std::move(table));
    }
    if (tables.empty()) return {};
    return generate(std::move(tables), std::nullopt);
}

void append_program(std::vector<sock_filter>& program, const Context& context) {
    const Fd file = sys::make_memory_file("seccomp", {});
    const int result = seccomp_export_bpf(context.get(), file.get());
    if (result < 0) throw SysError(-result, "syscalls: generate the filter");
    sys::check(::lseek(file.get(), 0, SEEK_SET), "rewind the seccomp filter");
    const std::string bytes = sys::read_all(file, "the seccomp filter");
    const size_t start = program.size();
    const size_t count = bytes.size() / sizeof(sock_filter);
    program.resize(start + count);
    std::memcpy(program.data() + start, bytes.data(), count * sizeof(sock_filter));
}

Compiled build(const Profile& profile) {
    require_few_conditions(profile);
    const Context context =
        make_context(profile.default_action, profile.default_errno_ret, "defaultAction");
    const std::vector<Abi> abis = add_architectures(context, profile);

    Names plain = plain_calls(profile);
    Compiled compiled{.unknown_syscalls = add_rules(context, profile, plain)};
    std::vector<sock_filter>& program = compiled.filter.program;
    program = prologue(profile, std::move(plain), abis);
    append_program(program, context);
    std::vector<std::uint32_t> architectures(abis.size());
    std::ranges::transform(abis, architectures.begin(), &Abi::audit);
    program = compact(program, architectures);
    if (program.size() > BPF_MAXINSNS) {
        throw Error("syscalls: the filter has {} instructions, and the kernel takes {}",
                    program.size(), BPF_MAXINSNS);
    }
    return compiled;
}

Compiled build_or_load(const Profile& profile, const std::string& cache_dir) {
    if (cache_dir.empty()) return build(profile);
    const CacheEntry entry(cache_dir, profile);
    if (auto cached = entry.load()) return std::move(*cached);
    Compiled compiled = build(profile);
    entry.store(compiled);
    return compiled;
}

}  // namespace

Compiled compile(const Profile& profile, const std::string& cache_dir) {
    require_loadable(profile);
    Compiled compiled = build_or_load(profile, cache_dir);
    compiled.filter.name = "linux.seccomp";
    compiled.filter.flags = flags_of(profile);
    return compiled;
}

std::string library_version() {
    const scmp_version* version = seccomp_version();
    return fmt::format("{}.{}.{}", version->major, version->minor, version->micro);
}

}  // namespace stockade::seccomp
