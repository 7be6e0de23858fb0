// io.stockade.landlock: the files and ports that the container may use, or a run that learns them.
#include "runtime/jail/landlock.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <stockade/jail.hpp>

#include "oci/extensions/extension.hpp"
#include "oci/extensions/landlock/records.hpp"
#include "oci/extensions/prepared.hpp"
#include "runtime/jail/report.hpp"
#include "runtime/landlock/describe.hpp"
#include "runtime/landlock/filters.hpp"
#include "runtime/landlock/policy.hpp"
#include "runtime/library/run.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/json_writer.hpp"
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

class LandlockSetup final : public Setup {
public:
    explicit LandlockSetup(bool begins_learning) : begins_learning_(begins_learning) {}

    void acquire(const Container& container, Prepared& prepared) override {
        if (begins_learning_) begin_learning(container, prepared.policies.config);
    }

    void on_pinned(const Container& container, FdRef record) override {
        save_rulesets(container, record);
    }

    bool take_listener(const Container& container, std::string_view filter,
                       FdRef listener) override {
        if (filter != landlock::learning_filter_name) return false;
        watch(container, listener);
        return true;
    }

private:
    bool begins_learning_;
};

void add_floor(const policy::OperatorConfig& config, jail::Plan& plan) {
    // An image that made /tmp a link to / would otherwise widen the floor's rw:/tmp.
    if (const auto floor = parse(config.floor(key))) {
        jail::add_landlock(plan, *floor, /*follows_links=*/false);
    }
}

// Returns whether the annotation asks for learning.
bool add_policies(const Policies& policies, jail::Plan& plan) {
    add_floor(policies.config, plan);
    const auto asked = parse(policies.annotation(key));
    if (learns(asked)) {
        jail::add_learning(plan, asked->origin);
    } else if (asked) {
        jail::add_landlock(plan, *asked);
    }
    return learns(asked);
}

void check_policies(const Policies& policies) {
    jail::Plan unused;
    add_policies(policies, unused);
}

std::unique_ptr<Setup> plan_create(Prepared& prepared) {
    const bool learning = add_policies(prepared.policies, prepared.plan);
    if (!learning && prepared.plan.landlock.empty()) return nullptr;
    return std::make_unique<LandlockSetup>(learning);
}

std::unique_ptr<Setup> plan_exec(const Container& container, const Policies& policies,
                                 jail::Plan& plan) {
    const auto asked = parse(policies.annotation(key));
    if (policies.config.floor(key) || (asked && !learns(asked))) {
        for (landlock::Ruleset& ruleset : saved_rulesets(container)) {
            jail::add_ruleset(plan, std::move(ruleset));
        }
    }
    if (!learns(asked)) return nullptr;
    jail::add_learning(plan, asked->origin);
    return std::make_unique<LandlockSetup>(false);
}

CheckpointTerms checkpoint(const Container&, const Policies& policies, CriuUse) {
    if (!policies.annotation(key) && !policies.config.floor(key)) return {};
    throw Error(
        "the container has a Landlock policy, which CRIU can neither save nor restore, so its "
        "processes would come back unconfined; a snapshot of its files alone works");
}

std::unique_ptr<library::JailSetup> plan_jail(const Settings&, const std::string& words,
                                              JailConfig& config) {
    config.add_landlock(words);
    return nullptr;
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
    return {.in_force = true, .detail = text::join(details, "; "), .facts = [=](json::Writer& out) {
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
    add_floor(config, unused);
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
