#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <exception>

#include "oci/cli/globals.hpp"
#include "oci/cli/help.hpp"
#include "oci/guest/guest.hpp"
#include "oci/state/roots.hpp"
#include "oci/version.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::cli {
namespace {

const Command& find_command(const Command& parent, const std::string& path,
                            const std::string& name) {
    const auto found = std::ranges::find(parent.subcommands, name, &Command::name);
    if (found != parent.subcommands.end()) return **found;
    std::vector<std::string_view> names;
    for (const Command* command : parent.subcommands) names.push_back(command->name);
    throw Error("unknown command '{}'{}; '{} --help' lists them", name,
                text::suggestion(name, names), path);
}

// The command that a command line selects, and the words that are left for it.
struct Selection {
    const Command* command;
    std::string path = "stockade";
    std::span<const std::string> words;
    bool wants_help = false;

    void descend() {
        wants_help = !words.empty() && words[0] == "help";
        if (wants_help) words = words.subspan(1);
        while (!command->subcommands.empty() && !words.empty() && !words[0].starts_with('-')) {
            command = &find_command(*command, path, words[0]);
            path += " " + words[0];
            words = words.subspan(1);
        }
    }
};

void check_operands(const Selection& selection, const Arguments& arguments) {
    const Command& command = *selection.command;
    const int count = static_cast<int>(arguments.operands().size());
    const bool too_many = command.max_operands != any_number && count > command.max_operands;
    if (too_many || count < command.min_operands || command.run == nullptr) {
        throw Error("too {} arguments; usage: {}", too_many ? "many" : "few",
                    usage_line(command, selection.path));
    }
}

// A file of ours that took the place of a closed standard stream would reach the container.
void fill_standard_streams() {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
        if (::fcntl(fd, F_GETFD) < 0 && errno == EBADF) {
            sys::check(::open("/dev/null", O_RDWR), "open '/dev/null'");
        }
    }
}

// If there is no such container, the command says so, or finds its log.
void locate_container(oci::Settings& settings, Arguments& arguments) {
    if (arguments.operands().empty()) return;
    auto place = oci::find_container(settings, arguments.operands()[0]);
    if (!place) return;
    settings.root = std::move(place->root);
    settings.root_is_default = false;
    arguments.replace_first_operand(std::move(place->id));
}

int dispatch(int argc, char** argv, int& failure_status) {
    const std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
    const Command top{.summary = "Stockade runs OCI containers and jails untrusted programs.",
                      .details = overview,
                      .flags = global_flags(),
                      .subcommands = all_commands()};
    const Arguments globals(words, top.flags, 1);
    if (globals.is_on("version")) {
        // Docker takes the last line that contains the word "version".
        sys::print(fmt::format("stockade version {}\ncommit: {}\nspec: {}\n", oci::version(),
                               oci::commit(), oci::spec_version));
        return 0;
    }

    Selection selection{.command = &top, .words = globals.operands()};
    // Engines read the log after a bad command line too. It is opened after sealing, which may
    // execute the program again.
    std::optional<Arguments> arguments;
    try {
        selection.descend();
        const Command& command = *selection.command;
        arguments.emplace(selection.words, command.flags, command.flags_end_after);
        if (selection.wants_help || globals.is_on("help") || arguments->is_on("help") ||
            (command.run == nullptr && selection.words.empty())) {
            sys::print(help_text(command, selection.path));
            return 0;
        }
        check_operands(selection, *arguments);
        failure_status = command.failure_status;
        if (command.enters_container) sys::seal_executable(argv);
    } catch (const Error&) {
        configure_log(globals, selection.command->runc_log_format);
        throw;
    }
    fill_standard_streams();
    configure_log(globals, selection.command->runc_log_format);
    // A caller that ignores SIGCHLD would have the kernel reap our children for us.
    std::signal(SIGCHLD, SIG_DFL);
    oci::Settings settings = read_settings(globals, argv[0]);
    if (selection.command->finds_container) locate_container(settings, *arguments);
    return selection.command->run(settings, *arguments);
}

}  // namespace
}  // namespace stockade::cli

// In place of libstdc++'s handler, whose demangler would add a page to every waiting container.
void __gnu_cxx::__verbose_terminate_handler() {
    stockade::log::write(stockade::log::Level::error,
                         "internal error: an exception was not caught");
    std::abort();
}

int main(int argc, char** argv) {
    namespace log = stockade::log;
    int failure_status = 1;
    try {
        if (const auto ended = stockade::oci::run_if_in_guest({argv, argv + argc})) return *ended;
        const int status = stockade::cli::dispatch(argc, argv, failure_status);
        log::flush_warnings();
        return status;
    } catch (const std::exception& error) {
        log::write(log::Level::error, error.what());
        return failure_status;
    }
}
