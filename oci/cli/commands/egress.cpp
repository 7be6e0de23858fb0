#include <set>

#include "oci/cli/command.hpp"
#include "oci/cli/egress_reports.hpp"
#include "oci/extensions/egress/live.hpp"
#include "oci/extensions/policies.hpp"
#include "oci/state/roots.hpp"
#include "runtime/egress/log_reader.hpp"
#include "runtime/egress/suggest.hpp"
#include "runtime/policy/log_files.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::cli {
namespace {

using egress::Event;
using oci::LiveEgress;

// The monitor writes lines in batches, and all that it has before it answers a request.
template <class Find>
void flush_log(const Find& find) {
    constexpr int patience_s = 2;
    try {
        find().status(patience_s);
    } catch (const Error& error) {
        log::debug("{}", error.what());
    }
}

// A container knows where its log is. Once it is deleted, only the operator config does.
std::string locate_log(const oci::Settings& settings, const std::string& id) {
    if (const auto folder = oci::Folder::find(settings.root, id)) {
        const auto membership = oci::Membership::load(*folder);
        if (!membership) throw Error("container {} has no egress policy", id);
        flush_log([&] { return LiveEgress::of(settings.root, id); });
        return membership->log;
    }
    const std::string log_dir = policy::log_directory(oci::current_config(settings));
    std::string path = policy::find_log(log_dir, id, policy::LogKind::egress);
    if (path.empty()) throw Error("{} holds no egress log of a container '{}'", log_dir, id);
    return path;
}

std::vector<LiveEgress> all_live(const oci::Settings& settings) {
    std::vector<LiveEgress> all;
    for (const std::string& root : oci::state_roots(settings)) {
        for (LiveEgress& each : LiveEgress::all(root)) all.push_back(std::move(each));
    }
    return all;
}

bool takes_all(const Arguments& arguments) {
    if (arguments.is_on("all") != arguments.operands().empty()) {
        throw Error("give either a container's ID or --all");
    }
    return arguments.is_on("all");
}

void show_all_logs(const oci::Settings& settings, bool follow,
                   const std::function<void(const Event&)>& print) {
    constexpr int pause_ms = 1000;
    // Containers of another runtime handler may log to another folder.
    std::set<std::string> folders{
        sys::clean_path(policy::log_directory(oci::current_config(settings)))};
    egress::MergedLogs logs;
    for (;; sys::sleep_ms(pause_ms)) {
        for (const LiveEgress& live : all_live(settings)) {
            folders.insert(sys::clean_path(sys::parent_of(live.record().log)));
            if (!follow) flush_log([&] { return live; });
        }
        std::vector<std::string> paths;
        for (const std::string& folder : folders) {
            for (std::string& path : policy::list_logs(folder, policy::LogKind::egress)) {
                paths.push_back(std::move(path));
            }
        }
        logs.read(paths, print);
        if (!follow) return;
    }
}

int show_log(const oci::Settings& settings, const Arguments& arguments) {
    constexpr int pause_ms = 200;
    const bool all = takes_all(arguments);
    const bool as_json = arguments.choice("format", {"table", "json"}) == "json";
    const auto print = [&](const Event& event) {
        sys::print(as_json ? event.encode() : egress_row(event, all));
    };
    const std::string id = all ? "" : arguments.operands()[0];
    const std::string path = all ? "" : locate_log(settings, id);
    if (!as_json) sys::print(egress_header(all));
    if (all) {
        show_all_logs(settings, arguments.is_on("follow"), print);
        return 0;
    }
    for (egress::LogReader reader(path);; sys::sleep_ms(pause_ms)) {
        // This is checked first, so that the lines which the proxy writes as it ends are not
        // missed.
        const bool goes_on = arguments.is_on("follow") && oci::Folder::find(settings.root, id);
        for (; const Event* event = reader.peek(); reader.pop()) print(*event);
        if (!goes_on) return 0;
    }
}

int suggest(const oci::Settings& settings, const Arguments& arguments) {
    egress::Draft draft;
    std::uint64_t missing = 0;
    egress::LogReader reader(locate_log(settings, arguments.operands()[0]));
    for (; const Event* event = reader.peek(); reader.pop()) {
        draft.add(*event);
        // Without a reason they are denials, which a draft does not need.
        if (!event->decision.reason.empty()) missing += event->skipped;
    }
    if (missing > 0) log::warn("the log lacks {} of its lines, so rules may be missing", missing);
    const std::vector<std::string> words = draft.words();
    sys::print((words.empty() ? "none" : text::join(words, " ")) + "\n");
    return 0;
}

std::vector<std::string> words_of(const Arguments& arguments) {
    return {arguments.operands().begin() + 1, arguments.operands().end()};
}

int set(const oci::Settings& settings, const Arguments& arguments) {
    LiveEgress live = LiveEgress::of(settings.root, arguments.operands()[0]);
    sys::print(live.set(text::join(words_of(arguments), " ")) + "\n");
    return 0;
}

template <egress::Rule::Use use>
int add(const oci::Settings& settings, const Arguments& arguments) {
    LiveEgress live = LiveEgress::of(settings.root, arguments.operands()[0]);
    const policy::Written rules = policy::read_policy("RULE", text::join(words_of(arguments), " "));
    if (rules.is_json()) throw Error("a whole policy in JSON is for 'stockade egress set'");
    sys::print(live.add(use, rules.words) + "\n");
    return 0;
}

void reload_one(LiveEgress& live) {
    for (const std::string& change : live.reload()) {
        sys::print(fmt::format("{}: {}\n", live.record().owner, text::printable(change)));
    }
}

int reload(const oci::Settings& settings, const Arguments& arguments) {
    if (!arguments.operands().empty() && !takes_all(arguments)) {
        LiveEgress live = LiveEgress::of(settings.root, arguments.operands()[0]);
        reload_one(live);
        return 0;
    }
    size_t failures = 0;
    for (LiveEgress& live : all_live(settings)) {
        const std::string owner = live.record().owner;
        failures += log::attempt([&] { in_context(owner, [&] { reload_one(live); }); }) ? 0 : 1;
    }
    if (failures > 0) throw Error("{} of the policies could not be reloaded", failures);
    return 0;
}

constexpr Flag log_flags[] = {
    {"all", 'a', "", "merge the logs of all containers, deleted ones too"},
    {"follow", 'f', "", "keep printing until the container is deleted; with --all, for ever"},
    {"format", 0, "FORMAT", "table (the default), or json for one object a line"},
};

constexpr Command log_command{
    .name = "log",
    .summary = "Show the connections of a container, and what was refused",
    .operands = "[ID]",
    .details = "The log outlives the container. The containers of a pod share one.",
    .flags = log_flags,
    .max_operands = 1,
    .finds_container = true,
    .run = show_log,
};

constexpr Command suggest_command{
    .name = "suggest",
    .summary = "Draft a policy that allows the connections a container has made",
    .operands = "ID",
    .details =
        "Run the container with io.stockade.egress=mode=audit first. To draft rules by method\n"
        "and path for a host, add 'any:HOST/*'. Read the draft before using it: it allows\n"
        "whatever that run did.",
    .min_operands = 1,
    .max_operands = 1,
    .finds_container = true,
    .run = suggest,
};

constexpr Command set_command{
    .name = "set",
    .summary = "Replace the policy of a running container",
    .operands = "ID WORD...",
    .details =
        "The words are those of io.stockade.egress, and the operator's floor still applies.\n"
        "Connections that are no longer allowed end. Prints the policy that is then in force.",
    .min_operands = 2,
    .max_operands = any_number,
    .finds_container = true,
    .run = set,
};

constexpr Command allow_command{
    .name = "allow",
    .summary = "Add a rule that allows to the policy of a running container",
    .operands = "ID RULE...",
    .details = "It also removes the same rule with 'deny:', if there is one.",
    .min_operands = 2,
    .max_operands = any_number,
    .finds_container = true,
    .run = add<egress::Rule::Use::allow>,
};

constexpr Command deny_command{
    .name = "deny",
    .summary = "Add a rule that denies to the policy of a running container",
    .operands = "ID RULE...",
    .details = "Connections that are no longer allowed end.",
    .min_operands = 2,
    .max_operands = any_number,
    .finds_container = true,
    .run = add<egress::Rule::Use::deny>,
};

constexpr Flag reload_flags[] = {
    {"all", 'a', "", "every container; this is also the default without an ID"},
};

constexpr Command reload_command{
    .name = "reload",
    .summary = "Apply the operator config's present grants and floor to running containers",
    .operands = "[ID]",
    .details =
        "Each container's own config file is read again. A secret or egress.hostUpstream that\n"
        "has left it is withdrawn. Prints a line for each change.",
    .flags = reload_flags,
    .max_operands = 1,
    .finds_container = true,
    .run = reload,
};

constexpr const Command* subcommands[] = {&log_command,   &suggest_command, &set_command,
                                          &allow_command, &deny_command,    &reload_command};

}  // namespace

extern constexpr Command egress_command{
    .name = "egress",
    .summary = "Read a container's egress log, draft a policy from it, or change its policy",
    .subcommands = subcommands,
};

}  // namespace stockade::cli
