// Generates classic BPF directly, for what libseccomp cannot do: match ranges of numbers, name the
// newest calls, give rules precedence by their order, and finish in microseconds.
#pragma once

#include <linux/filter.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/seccomp/profile.hpp"
#include "runtime/seccomp/syscalls.hpp"

namespace stockade::seccomp {

// A SECCOMP_RET_* value. Empty leaves the call to the code that follows the program.
using Verdict = std::optional<std::uint32_t>;

std::uint32_t return_value(Action action, std::optional<std::uint16_t> errno_ret);

struct Case {
    std::uint32_t number = 0;
    std::span<const Condition> conditions;  // All must be true.
    Verdict verdict;
};

// The verdicts for the calls of one ABI. Of the cases for a number, the first match decides.
struct Table {
    Abi abi;
    std::vector<Case> cases;
    Verdict otherwise;
    // Numbers above this one that have no case get ENOSYS.
    std::optional<std::uint32_t> newest;

    // Adds the cases of `rule`, which must outlive the table, for the call `number`.
    void add(std::uint32_t number, const Rule& rule);
};

// A binary search over the tables. A call of any other ABI gets `foreign`.
std::vector<sock_filter> generate(std::vector<Table> tables, Verdict foreign);

// Whether a rule's conditions are alternatives, because two of them test the same argument.
bool has_alternatives(const Rule& rule);

}  // namespace stockade::seccomp
