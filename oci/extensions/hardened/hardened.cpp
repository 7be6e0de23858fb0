// io.stockade.jail: no capabilities, no_new_privs and a seccomp allow-list, with exceptions.
#include <linux/seccomp.h>

#include <algorithm>

#include "bundle/compile/crun_annotations.hpp"
#include "oci/extensions/extension.hpp"
#include "oci/extensions/hardened/words.hpp"
#include "oci/extensions/prepared.hpp"
#include "runtime/jail/report.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/procfs.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr std::string_view key = "jail";

std::optional<jail::Hardening> parse(const std::optional<policy::Written>& written) {
    return written ? std::optional(parse_hardening(*written)) : std::nullopt;
}

// The floor and the annotation of one container. Either may be absent.
struct Request {
    explicit Request(const Policies& policies)
        : floor(parse(policies.config.floor(key))), own(parse(policies.annotation(key))) {
        applied = floor && own ? narrower_of(*floor, *own) : floor ? floor : own;
    }

    std::optional<jail::Hardening> floor;
    std::optional<jail::Hardening> own;
    std::optional<jail::Hardening> applied;
};

// As in "hardened keep=chown".
std::string describe(const jail::Hardening& hardening) {
    std::vector<std::string> words = exception_words(hardening);
    words.insert(words.begin(), profile_name(hardening));
    return text::join(words, " ");
}

void check_config(const policy::OperatorConfig& config) {
    parse(config.floor(key));
}

void check_policies(const Policies& policies) {
    parse(policies.annotation(key));
}

// An exception that has no effect leaves the container stricter, so it is only a warning.
void warn_of_unmet_exceptions(const Request& request, const Policies& policies, jail::Plan& plan) {
    const auto warn = [&](const std::vector<std::string>& words, const std::string& cause) {
        if (words.empty()) return;
        plan.notes.push_back(
            {std::string(key), fmt::format("annotation {}{}: '{}' has no effect: {}",
                                           annotation_prefix, key, text::join(words, " "), cause)});
    };
    const std::vector<std::string> applied = exception_words(*request.applied);
    std::vector<std::string> refused = exception_words(*request.own);
    std::erase_if(refused, [&](const auto& word) { return std::ranges::count(applied, word) > 0; });
    warn(refused, fmt::format("floor.jail in {} makes no such exception", policies.config.path));
    warn(exception_words({.keep = request.applied->keep & ~plan.capabilities.bounding}),
         "the engine's config does not grant it");
}

// An annotation must not give root's groups to a container under a floor. An ordinary user may keep
// their own, which is how they reach /dev/kvm.
void drop_roots_groups(const Request& request, jail::Plan& plan) {
    if (!request.floor || !plan.user || !plan.user->keeps_groups || !sys::is_host_root()) return;
    plan.user->keeps_groups = false;
    std::erase_if(plan.notes, [](const jail::Note& note) {
        return note.text.ends_with(bundle::keep_groups_annotation);
    });
    plan.notes.push_back({"user", "floor.jail does not let a container keep root's groups"});
}

std::unique_ptr<Setup> plan_create(Prepared& prepared) {
    const Request request(prepared.policies);
    if (!request.applied) return nullptr;
    jail::harden(prepared.plan, *request.applied);
    const std::string words = describe(*request.applied);
    const bool by_floor = request.floor && describe(*request.floor) == words;
    prepared.plan.notes.push_back(
        {.layer = std::string(key),
         .text = fmt::format("{}, by {}", words, by_floor ? "floor.jail" : "io.stockade.jail"),
         .warn = false});
    drop_roots_groups(request, prepared.plan);
    if (request.own) warn_of_unmet_exceptions(request, prepared.policies, prepared.plan);
    return nullptr;
}

std::unique_ptr<Setup> plan_exec(const Container&, const Policies& policies, jail::Plan& plan) {
    const Request request(policies);
    if (!request.applied) return nullptr;
    jail::harden(plan, *request.applied);
    drop_roots_groups(request, plan);
    return nullptr;
}

// The phrase includes the exceptions, so processes that had one cannot be restored without it.
CheckpointTerms checkpoint(const Container&, const Policies& policies, CriuUse) {
    const Request request(policies);
    CheckpointTerms terms;
    for (const auto& each : {request.floor, request.own}) {
        if (!each) continue;
        jail::Hardening saved = *request.applied;
        saved.is_vmm = each->is_vmm;
        terms.required.push_back("the jail profile " + describe(saved));
    }
    return terms;
}

InspectedLayer examine(const Inspected& subject) {
    const auto& notes = subject.report.notes;
    const auto note = std::ranges::find(notes, key, &jail::Note::layer);
    if (note == notes.end()) return {};
    const jail::Hardening applied =
        Request(saved_policies(subject.container)).applied.value_or(jail::Hardening{});
    const sys::ThreadStatus& status = subject.status;
    return {.in_force = status.no_new_privs &&
                        (status.capabilities.bounding & ~applied.keep) == 0 &&
                        status.seccomp_mode == SECCOMP_MODE_FILTER,
            .detail = note->text,
            .facts = [applied](json::Writer& out) {
                out.key("exceptions").list(exception_words(applied));
            }};
}

}  // namespace

extern constexpr Extension hardened_extension{
    .name = "hardened",
    .annotation = {.key = key, .has_floor = true, .sandbox_fallback = "hardened"},
    .applies_in_guest = true,
    .check_config = check_config,
    .check_policies = check_policies,
    .plan_create = plan_create,
    .plan_exec = plan_exec,
    .checkpoint = checkpoint,
    .inspect = {"jail", examine},
};

}  // namespace stockade::oci
