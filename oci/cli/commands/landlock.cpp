#include "oci/cli/command.hpp"
#include "oci/extensions/policies.hpp"
#include "runtime/landlock/learn/suggest.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::cli {
namespace {

int suggest(const oci::Settings& settings, const Arguments& arguments) {
    const std::string log_dir = policy::log_directory(oci::current_config(settings));
    const landlock::Suggestion suggestion =
        landlock::suggest(landlock::read_journal(log_dir, arguments.operands()[0]));
    for (const std::string& warning : suggestion.warnings) log::warn("{}", warning);
    sys::print(suggestion.policy + '\n');
    return 0;
}

constexpr Command suggest_command{
    .name = "suggest",
    .summary = "Print a Landlock policy that allows what a container has used",
    .operands = "ID",
    .details =
        "The container must have had the annotation io.stockade.landlock=mode=learn, and may be\n"
        "gone by now. The start of its id is enough. The output is the annotation's new value.\n"
        "It is a draft from one run: read it before you rely on it.",
    .min_operands = 1,
    .max_operands = 1,
    .run = suggest};

constexpr const Command* subcommands[] = {&suggest_command};

}  // namespace

extern constexpr Command landlock_command{
    .name = "landlock", .summary = "Draft Landlock policies", .subcommands = subcommands};

}  // namespace stockade::cli
