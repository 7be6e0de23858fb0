#include "oci/cli/command.hpp"
#include "oci/extensions/egress/records.hpp"
#include "oci/extensions/policies.hpp"
#include "runtime/egress/log_files.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::cli {
namespace {

using egress::Event;
using Row = std::vector<std::string>;

// A container knows where its log is. Once it is deleted, only the operator config does.
std::string locate_log(const oci::Settings& settings, const std::string& id) {
    if (const auto folder = oci::Folder::find(settings.root, id)) {
        const auto membership = oci::Membership::load(*folder);
        if (!membership) throw Error("container {} has no egress policy", id);
        return membership->log;
    }
    const std::string log_dir = policy::log_directory(oci::current_config(settings));
    std::string path = egress::find_log(log_dir, id);
    if (path.empty()) throw Error("{} holds no egress log of a container '{}'", log_dir, id);
    return path;
}

std::string detail_of(const Event& event) {
    if (event.skipped > 0) return fmt::format("{} more denials were not logged", event.skipped);
    std::vector<std::string> parts;
    if (event.decision.verdict == egress::Verdict::allow ||
        event.decision.rule.starts_with("deny:")) {
        parts.push_back(event.decision.rule);
    } else {
        parts.push_back(event.decision.reason);
    }
    if (!event.error.empty()) parts.push_back(event.error);
    for (const std::string& secret : event.secrets) parts.push_back("secret " + secret);
    if (event.open) parts.emplace_back("still open");
    return text::join(parts, "; ");
}

// Fixed widths, since a log that is followed has no last row to measure.
std::string format_row(const Row& cells) {
    constexpr size_t widths[] = {20, 7, 4, 32, 15, 8, 8, 0};
    std::string line;
    for (size_t i = 0; i < cells.size(); ++i) {
        const std::string cell = cells[i].empty() ? "-" : text::printable(cells[i]);
        line += fmt::format("{}{:<{}}", i == 0 ? "" : "  ", cell, widths[i]);
    }
    return line + '\n';
}

Row row_of(const Event& event) {
    std::string target =
        event.name.empty() && event.address ? event.address->literal() : event.name;
    if (event.port != 0) target += fmt::format(":{}", event.port);
    const bool carried = event.decision.passes();
    return {event.time.substr(0, event.time.find('.')) + "Z",
            std::string(name_of(event.decision.verdict)),
            event.skipped > 0 ? "" : event.kind,
            target,
            event.address ? event.address->text() : "",
            carried ? std::to_string(event.sent) : "",
            carried ? std::to_string(event.received) : "",
            detail_of(event)};
}

int show_log(const oci::Settings& settings, const Arguments& arguments) {
    constexpr int pause_ms = 200;
    const std::string& id = arguments.operands()[0];
    const bool as_json = arguments.choice("format", {"table", "json"}) == "json";
    egress::LogReader reader(locate_log(settings, id));
    if (!as_json) {
        sys::print(format_row(
            {"TIME", "VERDICT", "KIND", "DESTINATION", "ADDRESS", "SENT", "RECEIVED", "DETAIL"}));
    }
    for (;; sys::sleep_ms(pause_ms)) {
        // Asked first, so that the lines which the proxy writes as it ends are not missed.
        const bool goes_on = arguments.is_on("follow") && oci::Folder::find(settings.root, id);
        reader.read([&](const Event& event) {
            sys::print(as_json ? event.encode() : format_row(row_of(event)));
        });
        if (!goes_on) return 0;
    }
}

int suggest(const oci::Settings& settings, const Arguments& arguments) {
    std::vector<std::string> rules;
    egress::LogReader(locate_log(settings, arguments.operands()[0])).read([&](const Event& event) {
        egress::add_suggestions(event, rules);
    });
    sys::print((rules.empty() ? "none" : text::join(rules, " ")) + "\n");
    return 0;
}

constexpr Flag log_flags[] = {
    {"follow", 'f', "", "keep printing until the container is deleted"},
    {"format", 0, "FORMAT", "table (the default), or json for one object a line"},
};

constexpr Command log_command{
    .name = "log",
    .summary = "Show the connections of a container, and what was refused",
    .operands = "ID",
    .details = "The log outlives the container. The containers of a pod share one.",
    .flags = log_flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = show_log,
};

constexpr Command suggest_command{
    .name = "suggest",
    .summary = "Draft a policy that allows the connections a container has made",
    .operands = "ID",
    .details =
        "Run the container with io.stockade.egress=mode=audit first. Read the draft before\n"
        "using it: it allows whatever that run did.",
    .min_operands = 1,
    .max_operands = 1,
    .run = suggest,
};

constexpr const Command* subcommands[] = {&log_command, &suggest_command};

}  // namespace

extern constexpr Command egress_command{
    .name = "egress",
    .summary = "Read a container's egress log, or draft a policy from it",
    .subcommands = subcommands,
};

}  // namespace stockade::cli
