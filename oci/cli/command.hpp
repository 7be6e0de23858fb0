#pragma once

#include <span>
#include <string_view>

#include "oci/cli/arguments.hpp"
#include "oci/settings.hpp"

namespace stockade::cli {

inline constexpr int any_number = -1;

// A command as constant data, so that the others cost nothing when it runs.
struct Command {
    std::string_view name;
    std::string_view summary;   // One line, for the list of commands.
    std::string_view operands;  // As in "ID [SIGNAL]".
    std::string_view details;   // The rest of its help.
    std::span<const Flag> flags;
    int min_operands = 0;
    int max_operands = 0;
    // From this many operands on, the rest belong to another program, dashes or not.
    int flags_end_after = any_number;
    bool enters_container = false;  // Runs from a sealed executable.
    bool runc_log_format = false;   // Engines call it, so its errors look like runc's.
    // Its first operand is an ID, which may be shortened or lie in an engine's state folder.
    bool finds_container = false;
    int failure_status = 1;
    int (*run)(const oci::Settings&, const Arguments&) = nullptr;
    std::span<const Command* const> subcommands;  // In place of `run`.
};

// Every command, in the order of the help.
std::span<const Command* const> all_commands();

}  // namespace stockade::cli
