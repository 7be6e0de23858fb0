#include "runtime/seccomp/bpf.hpp"

#include <linux/seccomp.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <limits>

namespace stockade::seccomp {
namespace {

using Code = std::vector<sock_filter>;

constexpr std::uint32_t highest = std::numeric_limits<std::uint32_t>::max();
constexpr std::uint16_t jump_always = BPF_JMP | BPF_JA;
// The distance of a jump to the program's end, until that is known.
constexpr std::uint32_t to_the_end = highest;

sock_filter load(size_t offset) {
    return {BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<std::uint32_t>(offset)};
}

sock_filter branch(unsigned test, std::uint32_t value, size_t if_true, size_t if_false) {
    return {static_cast<std::uint16_t>(BPF_JMP | BPF_K | test), static_cast<std::uint8_t>(if_true),
            static_cast<std::uint8_t>(if_false), value};
}

sock_filter finish(Verdict verdict) {
    if (!verdict) return {jump_always, 0, 0, to_the_end};
    return {BPF_RET | BPF_K, 0, 0, *verdict};
}

void append(Code& code, const Code& more) {
    code.insert(code.end(), more.begin(), more.end());
}

// Appends `body` behind a test, which skips it if the test's result is `skip_if`.
void append_guarded(Code& code, unsigned test, std::uint32_t value, bool skip_if,
                    const Code& body) {
    size_t skip = body.size();
    size_t enter = 0;
    const bool far = skip > std::numeric_limits<std::uint8_t>::max();
    if (far) {
        skip = 0;
        enter = 1;
    }
    code.push_back(skip_if ? branch(test, value, skip, enter) : branch(test, value, enter, skip));
    if (far) code.push_back({jump_always, 0, 0, static_cast<std::uint32_t>(body.size())});
    append(code, body);
}

// Code that continues if the condition is true, and otherwise skips `rest` more instructions.
Code test_argument(const Condition& condition, bool wide, size_t rest) {
    constexpr bool little = std::endian::native == std::endian::little;
    const size_t argument = offsetof(seccomp_data, args) + condition.index * sizeof(std::uint64_t);
    const Operator op = condition.op;
    const bool masked = op == Operator::masked_equal;
    const std::uint64_t wanted = masked ? condition.value_two & condition.value : condition.value;

    // Each operator is "equal", "greater" or "greater or equal", or the opposite of one.
    unsigned test = BPF_JEQ;
    if (op == Operator::greater || op == Operator::less_or_equal) test = BPF_JGT;
    if (op == Operator::greater_or_equal || op == Operator::less) test = BPF_JGE;
    const bool opposite =
        op == Operator::not_equal || op == Operator::less || op == Operator::less_or_equal;
    const size_t if_true = opposite ? rest : 0;
    const size_t if_false = opposite ? 0 : rest;

    const auto load_half = [&](bool upper) {
        Code half{load(argument + (upper == little ? sizeof(std::uint32_t) : 0))};
        const auto mask = static_cast<std::uint32_t>(condition.value >> (upper ? 32 : 0));
        if (masked) half.push_back({BPF_ALU | BPF_AND | BPF_K, 0, 0, mask});
        return half;
    };
    Code lower = load_half(false);
    lower.push_back(branch(test, static_cast<std::uint32_t>(wanted), if_true, if_false));
    if (!wide || (masked && condition.value <= highest)) return lower;

    const auto upper = static_cast<std::uint32_t>(wanted >> 32);
    Code code = load_half(true);
    if (test != BPF_JEQ) code.push_back(branch(BPF_JGT, upper, 1 + lower.size() + if_true, 0));
    code.push_back(branch(BPF_JEQ, upper, 0, lower.size() + if_false));
    append(code, lower);
    return code;
}

// The code for one call, from its cases.
Code decide(std::span<const Case> cases, const Table& table) {
    Code code;
    for (const Case& each : cases) {
        Code tests{finish(each.verdict)};
        for (const Condition& condition : each.conditions) {
            const Code test = test_argument(condition, table.abi.wide, tests.size());
            tests.insert(tests.begin(), test.begin(), test.end());
        }
        append(code, tests);
        if (each.conditions.empty()) return code;
    }
    code.push_back(finish(table.otherwise));
    return code;
}

// A range of call numbers that share their code. It starts at `first` and ends at the next range.
struct Range {
    std::uint32_t first = 0;
    Code code;
};

// Ranges are added in rising order. One replaces another that starts at the same number.
void add_range(std::vector<Range>& ranges, std::uint32_t first, Verdict verdict) {
    if (!ranges.empty() && ranges.back().first == first) ranges.pop_back();
    const sock_filter only = finish(verdict);
    if (!ranges.empty()) {
        const sock_filter before = ranges.back().code.front();
        if (before.code == only.code && before.k == only.k) return;
    }
    ranges.push_back({first, {only}});
}

// The same for one call's cases.
void add_range(std::vector<Range>& ranges, std::span<const Case> cases, const Table& table) {
    const Case& first = cases.front();
    if (first.conditions.empty()) return add_range(ranges, first.number, first.verdict);
    if (!ranges.empty() && ranges.back().first == first.number) ranges.pop_back();
    ranges.push_back({first.number, decide(cases, table)});
}

void add_ranges(std::vector<Range>& ranges, Table& table, Verdict foreign) {
    std::stable_sort(table.cases.begin(), table.cases.end(),
                     [](const Case& a, const Case& b) { return a.number < b.number; });
    // Covers the numbers from `first` to `last`, which have no case.
    const auto add_gap = [&](std::uint32_t first, std::uint32_t last) {
        add_range(ranges, first, table.otherwise);
        if (table.newest && *table.newest < last) {
            add_range(ranges, std::max(first, *table.newest + 1), SECCOMP_RET_ERRNO | ENOSYS);
        }
    };
    std::uint32_t next = table.abi.first;
    for (std::span<const Case> rest = table.cases; !rest.empty();) {
        const std::uint32_t number = rest.front().number;
        size_t count = 1;
        while (count < rest.size() && rest[count].number == number) ++count;
        if (next < number) add_gap(next, number - 1);
        add_range(ranges, rest.first(count), table);
        next = number + 1;
        rest = rest.subspan(count);
    }
    add_gap(next, table.abi.last);
    if (table.abi.last != highest) add_range(ranges, table.abi.last + 1, foreign);
}

Code search(std::span<const Range> ranges) {
    if (ranges.size() == 1) return ranges.front().code;
    const size_t middle = ranges.size() / 2;
    Code code;
    append_guarded(code, BPF_JGE, ranges[middle].first, true, search(ranges.first(middle)));
    append(code, search(ranges.subspan(middle)));
    return code;
}

}  // namespace

std::uint32_t return_value(Action action, std::optional<std::uint16_t> errno_ret) {
    switch (action) {
        case Action::kill_thread:
            return SECCOMP_RET_KILL_THREAD;
        case Action::kill_process:
            break;
        case Action::trap:
            return SECCOMP_RET_TRAP;
        case Action::error:
            return SECCOMP_RET_ERRNO | errno_ret.value_or(EPERM);
        case Action::trace:
            return SECCOMP_RET_TRACE | errno_ret.value_or(EPERM);
        case Action::allow:
            return SECCOMP_RET_ALLOW;
        case Action::log:
            return SECCOMP_RET_LOG;
        case Action::notify:
            return SECCOMP_RET_USER_NOTIF;
    }
    return SECCOMP_RET_KILL_PROCESS;
}

bool has_alternatives(const Rule& rule) {
    unsigned tested = 0;
    for (const Condition& condition : rule.args) tested |= 1U << condition.index;
    return static_cast<size_t>(std::popcount(tested)) != rule.args.size();
}

void Table::add(std::uint32_t number, const Rule& rule) {
    const std::uint32_t verdict = return_value(rule.action, rule.errno_ret);
    if (!has_alternatives(rule)) {
        cases.push_back({number, rule.args, verdict});
        return;
    }
    for (const Condition& condition : rule.args) {
        cases.push_back({number, {&condition, 1}, verdict});
    }
}

std::vector<sock_filter> generate(std::vector<Table> tables, Verdict foreign) {
    // The native ABI is tested first.
    const std::uint32_t native = Abi::native().audit;
    std::stable_sort(tables.begin(), tables.end(), [&](const Table& a, const Table& b) {
        return std::pair(a.abi.audit ^ native, a.abi.first) <
               std::pair(b.abi.audit ^ native, b.abi.first);
    });
    Code code{load(offsetof(seccomp_data, arch))};
    for (auto table = tables.begin(); table != tables.end();) {
        const std::uint32_t audit = table->abi.audit;
        std::vector<Range> ranges{{0, {finish(foreign)}}};
        for (; table != tables.end() && table->abi.audit == audit; ++table) {
            add_ranges(ranges, *table, foreign);
        }
        Code body{load(offsetof(seccomp_data, nr))};
        append(body, search(ranges));
        append_guarded(code, BPF_JEQ, audit, false, body);
    }
    code.push_back(finish(foreign));

    for (size_t index = 0; index < code.size(); ++index) {
        if (code[index].code == jump_always && code[index].k == to_the_end) {
            code[index].k = static_cast<std::uint32_t>(code.size() - index - 1);
        }
    }
    return code;
}

}  // namespace stockade::seccomp
