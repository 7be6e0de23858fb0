// usage: manuals DIR
// Writes the man pages and the shell completions from the command table, so that they and --help
// cannot disagree.
#include <cstdio>

#include "oci/cli/globals.hpp"
#include "oci/cli/help.hpp"
#include "oci/version.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::cli {
namespace {

struct Entry {
    const Command* command;
    std::string path;  // As it is typed.
};

void collect(const Command& command, const std::string& path, std::vector<Entry>& entries) {
    entries.push_back({&command, path});
    for (const Command* each : command.subcommands) {
        collect(*each, fmt::format("{} {}", path, each->name), entries);
    }
}

std::string replaced(std::string_view text, char from, std::string_view to) {
    return text::join(text::split(text, from), to);
}

std::string roff(std::string_view line) {
    const std::string escaped = replaced(replaced(line, '\\', "\\e"), '-', "\\-");
    return line.starts_with('.') || line.starts_with('\'') ? "\\&" + escaped : escaped;
}

// Paragraphs are filled. Indented lines are examples or tables, and keep their layout.
std::string roff_paragraphs(std::string_view details) {
    std::string page;
    bool in_example = false;
    bool after_gap = false;
    for (const std::string_view line : text::split(details, '\n')) {
        if (line.empty()) {
            after_gap = true;
            continue;
        }
        if (in_example && !line.starts_with(' ')) page += ".fi\n";
        if (std::exchange(after_gap, false)) page += ".PP\n";
        if (!in_example && line.starts_with(' ')) page += ".nf\n";
        in_example = line.starts_with(' ');
        page += roff(line) + '\n';
    }
    return in_example ? page + ".fi\n" : page;
}

std::string page_name(const std::string& path) {
    return replaced(path, ' ', "-");
}

std::string man_page(const Entry& entry) {
    const auto& [command, path] = entry;
    const std::string name = page_name(path);
    std::string page = fmt::format(
        ".TH {} 1 {} \"Stockade {}\"\n.SH NAME\n{} \\- {}\n.SH SYNOPSIS\n{}\n", text::upper(name),
        BUILD_DATE, oci::version(), name, roff(command->summary), roff(usage_line(*command, path)));
    if (!command->details.empty()) page += ".SH DESCRIPTION\n" + roff_paragraphs(command->details);

    if (!command->subcommands.empty()) page += ".SH COMMANDS\n";
    for (const Command* each : command->subcommands) {
        page += fmt::format(".TP\n.BR {}-{} (1)\n{}\n", name, each->name, roff(each->summary));
    }
    page += ".SH FLAGS\n";
    for (const Flag& flag : command->flags) {
        if (flag.help.view().empty()) continue;
        const std::string letter = flag.letter != 0 ? fmt::format("-{}, ", flag.letter) : "";
        page += fmt::format(
            ".TP\n\\fB{}--{}\\fR{}\n{}\n", roff(letter), roff(flag.name.view()),
            flag.values.view().empty() ? "" : fmt::format(" \\fI{}\\fR", roff(flag.values.view())),
            roff(flag.help.view()));
    }
    page += ".TP\n\\fB\\-\\-help\\fR\ndescribe the command\n";
    if (path != "stockade") page += ".SH SEE ALSO\n.BR stockade (1)\n";
    return page;
}

// The shell function that tells a completion what may follow a command. bash and zsh share it.
std::string completion_table(const std::vector<Entry>& entries) {
    const auto described = [](std::string_view word, std::string_view help) {
        return fmt::format("\n        '{}:{}'", word, replaced(help, '\'', "'\\''"));
    };
    std::string table = "_stockade_describe() {\n  case $1 in\n";
    for (const auto& [command, path] : entries) {
        std::string commands;
        for (const Command* each : command->subcommands) {
            commands += described(each->name, each->summary);
        }
        if (command->operands.find('|') != std::string_view::npos) {
            for (const std::string_view choice : text::split(command->operands, '|')) {
                if (choice == text::lower(choice)) commands += described(choice, "");
            }
        }
        std::string flags = described("--help", "describe the command");
        std::string counts;
        for (const Flag& flag : command->flags) {
            if (!flag.help.view().empty())
                flags += described(fmt::format("--{}", flag.name.view()), flag.help.view());
            const size_t count = text::words(flag.values.view()).size();
            if (count != 0) counts += fmt::format(" --{}={}", flag.name.view(), count);
            if (count != 0 && flag.letter != 0) {
                counts += fmt::format(" -{}={}", flag.letter, count);
            }
        }
        table += fmt::format(
            "    '{}')\n      commands=({})\n      flags=({})\n"
            "      value_counts='{} ' operands='{}' ;;\n",
            path, commands, flags, counts, command->operands);
    }
    return table + "    *) return 1 ;;\n  esac\n}\n";
}

void write_manuals(const std::string& folder) {
    const Command top{.summary = "Run OCI containers and jail untrusted programs",
                      .details = overview,
                      .flags = global_flags(),
                      .subcommands = all_commands()};
    std::vector<Entry> entries;
    collect(top, "stockade", entries);

    const auto write = [&](const std::string& name, const std::string& content) {
        sys::replace_file(sys::open_directory(FdRef::cwd(), sys::parent_of(folder + name)),
                          sys::base_name(name), content, 0644);
    };
    const auto source = [](const char* name) {
        return sys::read_file(FdRef::cwd(), sys::join_path(COMPLETION_SOURCES, name));
    };
    sys::remove_tree(FdRef::cwd(), folder + "/man1");
    sys::make_directories(folder + "/man1", 0755);
    for (const Entry& entry : entries) {
        write(fmt::format("/man1/{}.1", page_name(entry.path)), man_page(entry));
    }
    const std::string shared = completion_table(entries) + '\n' + source("completion.sh") + '\n';
    write("/stockade", shared + source("completion.bash"));
    write("/_stockade", "#compdef stockade\n\n" + shared + source("completion.zsh"));
}

}  // namespace
}  // namespace stockade::cli

int main(int argc, char** argv) {
    try {
        if (argc != 2) throw stockade::Error("usage: manuals DIR");
        stockade::cli::write_manuals(argv[1]);
        return 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
