#include "oci/cli/help.hpp"

namespace stockade::cli {

std::string usage_line(const Command& command, const std::string& path) {
    std::string line = path;
    if (!command.flags.empty()) line += " [FLAGS]";
    if (!command.subcommands.empty()) line += " COMMAND";
    if (!command.operands.empty()) line += fmt::format(" {}", command.operands);
    return line;
}

std::string help_text(const Command& command, const std::string& path) {
    std::string help = fmt::format("{}\n\nUsage: {}\n", command.summary, usage_line(command, path));
    if (!command.details.empty()) help += fmt::format("\n{}\n", command.details);

    std::vector<std::vector<std::string>> rows;
    for (const Command* each : command.subcommands) {
        rows.push_back({fmt::format("  {}", each->name), std::string(each->summary)});
    }
    if (!rows.empty()) help += "\nCommands:\n" + text::table(rows);

    rows.clear();
    for (const Flag& flag : command.flags) {
        if (flag.help.view().empty()) continue;
        const std::string letter = flag.letter != 0 ? fmt::format("-{},", flag.letter) : "   ";
        rows.push_back({fmt::format("  {} --{} {}", letter, flag.name.view(), flag.values.view()),
                        std::string(flag.help.view())});
    }
    if (!rows.empty()) help += "\nFlags:\n" + text::table(rows);
    if (!command.subcommands.empty()) {
        help += fmt::format("\n'{} COMMAND --help' describes a command.\n", path);
    }
    return help;
}

}  // namespace stockade::cli
