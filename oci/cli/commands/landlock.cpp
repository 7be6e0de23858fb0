#include <algorithm>

#include "oci/cli/command.hpp"
#include "oci/extensions/landlock/records.hpp"
#include "oci/extensions/policies.hpp"
#include "runtime/landlock/learn/suggest.hpp"
#include "runtime/landlock/log/log_file.hpp"
#include "runtime/policy/log_files.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::cli {
namespace {

// A container may have been created with another operator config than the one that we would read.
std::string log_dir_of_journal(const oci::Settings& settings, const std::string& id) {
    const bool exists = std::ranges::count(oci::Folder::list(settings.root), id) > 0;
    const auto folder = exists ? oci::Folder::find(settings.root, id) : std::nullopt;
    const std::string journal = folder ? oci::saved_journal_path(*folder) : "";
    if (journal.empty()) return policy::log_directory(oci::current_config(settings));
    return sys::parent_of(sys::parent_of(journal));
}

int suggest(const oci::Settings& settings, const Arguments& arguments) {
    const std::string& id = arguments.operands()[0];
    const landlock::Suggestion suggestion =
        landlock::suggest(landlock::read_journal(log_dir_of_journal(settings, id), id));
    for (const std::string& warning : suggestion.warnings) log::warn("{}", warning);
    sys::print(suggestion.policy + '\n');
    return 0;
}

// A container knows where its log is. Once it is deleted, only the operator config does.
std::string locate_log(const oci::Settings& settings, const std::string& id) {
    constexpr std::string_view advice = "add the word 'log' to its Landlock policy";
    if (const auto folder = oci::Folder::find(settings.root, id)) {
        std::string path = oci::saved_log_path(*folder);
        if (path.empty()) throw Error("container {} has no Landlock log; {}", id, advice);
        if (!sys::status_at(FdRef::cwd(), sys::parent_of(path)))
            throw Error("{}: the log could not be made", path);
        return path;
    }
    const std::string log_dir = policy::log_directory(oci::current_config(settings));
    std::string path = policy::find_log(log_dir, id, policy::LogKind::landlock);
    if (path.empty())
        throw Error("{} has no Landlock log of a container '{}'; {}", log_dir, id, advice);
    return path;
}

// The widths are fixed, since a log that is followed has no last row to measure.
std::string format_row(std::string_view time, std::string_view program, std::string_view rights,
                       std::string_view object, std::string_view word) {
    return text::printable(fmt::format("{:<20}  {:<15}  {:<19}  {:<31}  {}", time, program, rights,
                                       object, word)) +
           '\n';
}

std::string row_of(const landlock::Denial& denial) {
    const std::string time = denial.time.substr(0, denial.time.find('.')) + "Z";
    if (!denial.gap.empty())
        return text::printable(fmt::format("{}  ({})", time, denial.gap)) + '\n';
    std::string word = denial.word.empty() ? "(needs the JSON form)" : denial.word;
    if (!denial.origin.starts_with("annotation ")) word += " in " + denial.origin;
    return format_row(time, denial.program, text::join(denial.rights, "+"), denial.object(), word);
}

int show_log(const oci::Settings& settings, const Arguments& arguments) {
    constexpr int pause_ms = 200;
    const std::string& id = arguments.operands()[0];
    const bool as_json = arguments.choice("format", {"table", "json"}) == "json";
    policy::LogLines lines(locate_log(settings, id));
    if (!as_json)
        sys::print(format_row("TIME", "PROGRAM", "DENIED", "PATH OR PORT", "WORD TO ADD"));
    for (;; sys::sleep_ms(pause_ms)) {
        // Asked before reading, so that the container's last denials are not missed.
        const bool goes_on = arguments.is_on("follow") && oci::Folder::find(settings.root, id);
        landlock::read_denials(lines, [&](const landlock::Denial& denial) {
            sys::print(as_json ? denial.encode() : row_of(denial));
        });
        if (!goes_on) return 0;
    }
}

constexpr Flag log_flags[] = {
    {"follow", 'f', "", "keep printing until the container is deleted"},
    {"format", 0, "FORMAT", "table (the default), or json for one object a line"},
};

constexpr Command log_command{
    .name = "log",
    .summary = "Show what a container's Landlock policy has denied, and the words that allow it",
    .operands = "ID",
    .details =
        "The policy or the operator's floor must have the word 'log'. The log outlives the\n"
        "container.",
    .flags = log_flags,
    .min_operands = 1,
    .max_operands = 1,
    .finds_container = true,
    .run = show_log};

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
    .finds_container = true,
    .run = suggest};

constexpr const Command* subcommands[] = {&log_command, &suggest_command};

}  // namespace

extern constexpr Command landlock_command{
    .name = "landlock",
    .summary = "Show what Landlock has denied, or draft a policy",
    .subcommands = subcommands};

}  // namespace stockade::cli
