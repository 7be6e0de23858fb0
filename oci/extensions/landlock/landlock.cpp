// io.stockade.landlock: the files and ports that the container may use, or a run that learns them.
#include "runtime/jail/landlock.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <stockade/jail.hpp>

#include "oci/extensions/extension.hpp"
#include "oci/extensions/landlock/engine_init.hpp"
#include "oci/extensions/landlock/jail_watcher.hpp"
#include "oci/extensions/landlock/records.hpp"
#include "oci/extensions/prepared.hpp"
#include "runtime/jail/report.hpp"
#include "runtime/landlock/describe.hpp"
#include "runtime/landlock/policy.hpp"
#include "runtime/landlock/watch/syscalls.hpp"
#include "runtime/library/landlock.hpp"
#include "runtime/library/run.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr std::string_view key = "landlock";

std::optional<landlock::Policy> parse(const std::optional<policy::Written>& written) {
    return written ? std::optional(landlock::parse_policy(*written)) : std::nullopt;
}

bool learns(const std::optional<landlock::Policy>& policy) {
    return policy && policy->mode == landlock::Policy::Mode::learn;
}

bool logs(const std::optional<landlock::Policy>& policy) {
    return policy && policy->logs;
}

// The floor and the annotation of one container. Either may be absent.
struct Request {
    explicit Request(const Policies& policies)
        : floor(parse(policies.config.floor(key))), own(parse(policies.annotation(key))) {}

    // The word "log" alone asks only for the log of the floor.
    bool enforces_own() const { return own && !learns(own) && (own->handled.any() || !floor); }
    bool enforces() const { return floor || enforces_own(); }

    std::optional<landlock::Policy> floor;
    std::optional<landlock::Policy> own;
};

// What the watcher of one process is to do.
struct Watching {
    bool learns = false;
    bool logs = false;
    std::string obstacle;  // Why the process cannot be watched for its log.
};

Watching add_watching(const Request& request, jail::Plan& plan) {
    Watching watching{.learns = learns(request.own),
                      .logs = request.enforces() && (logs(request.floor) || logs(request.own))};
    if (watching.learns) jail::add_learning(plan, request.own->origin);
    if (watching.logs) watching.obstacle = jail::add_logging(plan);
    return watching;
}

// The policy is in force with or without its log, so a log that cannot be written is a warning.
void try_logging(const std::function<void()>& step) {
    log::attempt([&] { in_context("the Landlock policy is enforced without a log", step); });
}

void log_obstacle(const Container& container, const Watching& watching) {
    if (watching.obstacle.empty()) return;
    try_logging([&] { make_logger(container)->record_gap(watching.obstacle); });
}

class LandlockSetup final : public Setup {
public:
    explicit LandlockSetup(Watching watching, std::vector<landlock::PathRule> implied = {})
        : watching_(std::move(watching)), implied_(std::move(implied)) {}

    void acquire(const Container&, Prepared& prepared) override {
        config_ = &prepared.policies.config;
    }

    void on_pinned(const Container& container, FdRef record) override {
        save_rulesets(container, record);
        if (!watching_.logs) return;
        try_logging([&] { begin_logging(container, *config_); });
        log_obstacle(container, watching_);
    }

    bool take_listener(const Container& container, std::string_view filter,
                       FdRef listener) override {
        if (filter != landlock::watch_filter_name) return false;
        landlock::Recorders recorders;
        if (watching_.learns) {
            // This late, a create that fails leaves the journal of an earlier run as it was.
            if (config_ != nullptr) begin_learning(container, *config_);
            recorders.push_back(make_learner(container, implied_));
        }
        if (watching_.logs) try_logging([&] { recorders.push_back(make_logger(container)); });
        landlock::start_watcher(listener, recorders,
                                watching_.learns ? "stockade-learn" : "stockade-log");
        return true;
    }

private:
    Watching watching_;
    std::vector<landlock::PathRule> implied_;
    const policy::OperatorConfig* config_ = nullptr;  // Only for the first process.
};

void add_floor(const std::optional<landlock::Policy>& floor, jail::Plan& plan) {
    // An image that made /tmp a link to / would otherwise widen the floor's rw:/tmp.
    if (floor) jail::add_landlock(plan, *floor, /*follows_links=*/false);
}

void add_policies(const Request& request, jail::Plan& plan) {
    add_floor(request.floor, plan);
    if (request.enforces_own()) jail::add_landlock(plan, *request.own);
}

void check_policies(const Policies& policies) {
    jail::Plan unused;
    add_policies(Request(policies), unused);
}

std::unique_ptr<Setup> plan_create(Prepared& prepared) {
    const Request request(prepared.policies);
    if (!request.floor && !request.own) return nullptr;
    add_policies(request, prepared.plan);
    std::vector<landlock::PathRule> implied = add_rule_for_init(prepared.plan);
    return std::make_unique<LandlockSetup>(add_watching(request, prepared.plan),
                                           std::move(implied));
}

std::unique_ptr<Setup> plan_exec(const Container& container, const Policies& policies,
                                 jail::Plan& plan) {
    const Request request(policies);
    if (request.enforces()) {
        for (landlock::Ruleset& ruleset : saved_rulesets(container)) {
            jail::add_ruleset(plan, std::move(ruleset));
        }
    }
    Watching watching = add_watching(request, plan);
    log_obstacle(container, watching);
    if (!watching.learns && !watching.logs) return nullptr;
    return std::make_unique<LandlockSetup>(std::move(watching));
}

CheckpointTerms checkpoint(const Container&, const Policies& policies, CriuUse) {
    if (!policies.annotation(key) && !policies.config.floor(key)) return {};
    throw Error(
        "the container has a Landlock policy, which CRIU can neither save nor restore, so its "
        "processes would come back unconfined; a snapshot of its files alone works");
}

std::unique_ptr<library::JailSetup> plan_jail(const Settings& settings, const std::string& words,
                                              JailConfig& config) {
    const auto asked = parse(policy::read_policy(library::policy_origin, words));
    if (learns(asked)) return learn_in_jail(config, current_config(settings).log_max_bytes);
    config.add_landlock(words);
    return logs(asked) ? log_in_jail(config) : nullptr;
}

// No file of procfs shows a Landlock domain, so these are the rules as init pinned them.
InspectedLayer examine(const Inspected& subject) {
    const jail::Report::Entry* entry = subject.report.find("landlock");
    if (entry == nullptr) return {};
    if (entry->outcome != jail::Report::Outcome::applied) return {.detail = entry->reason};
    std::vector<std::pair<std::string, std::vector<std::string>>> rulesets;
    std::vector<std::string> details;
    for (const landlock::Ruleset& ruleset : saved_rulesets(subject.container)) {
        const auto& rules =
            rulesets.emplace_back(ruleset.origin, landlock::describe(ruleset)).second;
        details.push_back(ruleset.origin + ": " +
                          (rules.empty() ? "none" : text::join(rules, " ")));
    }
    const std::string log = saved_log_path(subject.container.folder());
    if (!log.empty()) details.push_back("log: " + log);
    return {.in_force = true, .detail = text::join(details, "; "), .facts = [=](json::Writer& out) {
                if (!log.empty()) out.field("log", log);
                out.key("rulesets").array([&] {
                    for (const auto& each : rulesets) {
                        out.object([&] {
                            out.field("origin", each.first).key("rules").list(each.second);
                        });
                    }
                });
            }};
}

Diagnosis try_landlock(const Settings&) {
    namespace ll = sys::landlock;
    const int abi = ll::kernel_abi();
    if (abi == 0) {
        return Diagnosis::missing(
            "the kernel has no Landlock, or has it switched off",
            "boot Linux 5.13 or later with lsm=landlock,$(cat /sys/kernel/security/lsm)");
    }
    const std::string failure = sys::failure_in_child([&] {
        sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
        ll::restrict_self(ll::create_ruleset({.files = ll::read_dir}), abi);
        if (Fd(::open("/", O_RDONLY | O_CLOEXEC))) throw Error("a ruleset has no effect");
    });
    if (!failure.empty()) {
        return Diagnosis::missing(failure,
                                  "allow the landlock_* calls in the outer seccomp filter");
    }
    return Diagnosis::ok(fmt::format(
        "ABI {}{}", abi, abi < 3 ? "; policies need the word abi=" + std::to_string(abi) : ""));
}

void try_config(const policy::OperatorConfig& config) {
    jail::Plan unused;
    add_floor(parse(config.floor(key)), unused);
    for (const policy::OperatorConfig::Profile& profile : config.profiles) {
        if (profile.key == key) landlock::parse_policy(profile.policy);
    }
}

void write_features(json::Writer& out) {
    out.field("io.stockade.landlock.abi", std::to_string(sys::landlock::newest_abi));
}

}  // namespace

extern constexpr Extension landlock_extension{
    .name = "landlock",
    .annotation = {.key = key, .per_container = true, .has_floor = true, .has_profiles = true},
    .applies_in_guest = true,
    .check_policies = check_policies,
    .plan_create = plan_create,
    .plan_exec = plan_exec,
    .checkpoint = checkpoint,
    .plan_jail = plan_jail,
    .inspect = {"landlock", examine},
    .doctor = {"landlock", try_landlock},
    .try_config = try_config,
    .write_features = write_features,
};

}  // namespace stockade::oci
