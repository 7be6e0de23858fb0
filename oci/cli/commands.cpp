#include "oci/cli/command.hpp"

namespace stockade::cli {

// Each is defined in the file of its name under commands/.
extern const Command spec_command;
extern const Command validate_command;
extern const Command features_command;
extern const Command setup_command;

std::span<const Command* const> all_commands() {
    static constexpr const Command* commands[] = {
        &spec_command,
        &validate_command,
        &features_command,
        &setup_command,
    };
    return commands;
}

}  // namespace stockade::cli
