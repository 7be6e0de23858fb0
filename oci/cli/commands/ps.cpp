#include <algorithm>

#include "oci/cli/command.hpp"
#include "oci/cli/shared_flags.hpp"
#include "oci/lifecycle/control.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::cli {
namespace {

constexpr Flag flags[] = {
    {"format", 'f', "FORMAT", "table (default), or json for an array of the host's PIDs"},
};

// The heading of the host's ps, and its lines for `pids`.
std::string table_of(const std::vector<pid_t>& pids, std::span<const std::string> options) {
    const auto program = sys::find_program("ps");
    if (!program) throw Error("the table needs the host's ps program; --format json does not");
    std::vector<std::string> args{"ps"};
    args.insert(args.end(), options.begin(), options.end());
    if (options.empty()) args.emplace_back("-ef");
    const sys::Outcome outcome = sys::run_program(*program, args);
    const auto lines = text::words(outcome.output, "\n");
    const std::string_view heading = lines.empty() ? "" : lines[0];
    if (outcome.wait_status != 0) {
        throw Error("ps ended with {}: {}", sys::describe_exit(outcome.wait_status), heading);
    }

    const auto titles = text::words(heading);
    const auto column = static_cast<size_t>(std::ranges::find(titles, "PID") - titles.begin());
    if (column == titles.size()) throw Error("the output of ps has no PID column");
    std::string table = text::printable(heading) + '\n';
    for (const std::string_view line : std::span(lines).subspan(1)) {
        const auto cells = text::words(line);
        const auto pid = text::to_integer<pid_t>(column < cells.size() ? cells[column] : "");
        if (pid && std::ranges::binary_search(pids, *pid)) table += text::printable(line) + '\n';
    }
    return table;
}

int ps(const oci::Settings& settings, const Arguments& arguments) {
    const bool as_json = wants_json(arguments);
    const auto container =
        oci::Container::open(settings.root, arguments.operands()[0], oci::Access::look);
    if (!as_json) {
        const auto options = std::span(arguments.operands()).subspan(1);
        const auto own = oci::describe_processes(container);
        if (own && !options.empty())
            log::warn("the host's ps cannot see a VM, so its options are ignored");
        sys::print(own ? *own : table_of(oci::list_processes(container), options));
        return 0;
    }
    const std::vector<pid_t> pids = oci::list_processes(container);
    json::Writer out;
    sys::print((pids.empty() ? out.null() : out.list(pids)).line());
    return 0;
}

}  // namespace

extern constexpr Command ps_command{
    .name = "ps",
    .summary = "List the processes of a container",
    .operands = "ID [PS_OPTION...]",
    .details =
        "The table is the output of the host's ps (by default 'ps -ef'), cut down to the\n"
        "processes in the container's cgroup.",
    .flags = flags,
    .min_operands = 1,
    .max_operands = any_number,
    .flags_end_after = 1,
    .runc_log_format = true,
    .run = ps,
};

}  // namespace stockade::cli
