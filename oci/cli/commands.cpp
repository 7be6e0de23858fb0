#include "oci/cli/command.hpp"

namespace stockade::cli {

// They are defined under commands/.
extern const Command create_command;
extern const Command start_command;
extern const Command run_command;
extern const Command exec_command;
extern const Command state_command;
extern const Command list_command;
extern const Command kill_command;
extern const Command delete_command;
extern const Command ps_command;
extern const Command pause_command;
extern const Command resume_command;
extern const Command update_command;
extern const Command events_command;
extern const Command inspect_command;
extern const Command metrics_command;
extern const Command jail_command;
extern const Command landlock_command;
extern const Command egress_command;
extern const Command snapshot_command;
extern const Command checkpoint_command;
extern const Command restore_command;
extern const Command spec_command;
extern const Command validate_command;
extern const Command features_command;
extern const Command setup_command;
extern const Command doctor_command;

std::span<const Command* const> all_commands() {
    static constexpr const Command* commands[] = {
        &create_command,   &start_command,   &run_command,      &exec_command,
        &state_command,    &list_command,    &kill_command,     &delete_command,
        &ps_command,       &pause_command,   &resume_command,   &update_command,
        &events_command,   &inspect_command, &metrics_command,  &jail_command,
        &landlock_command, &egress_command,  &snapshot_command, &checkpoint_command,
        &restore_command,  &spec_command,    &validate_command, &features_command,
        &setup_command,    &doctor_command,
    };
    return commands;
}

}  // namespace stockade::cli
