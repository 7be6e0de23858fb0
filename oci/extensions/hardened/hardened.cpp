// io.stockade.jail: no capabilities, no_new_privs and a seccomp allow-list.
#include <linux/seccomp.h>

#include <algorithm>

#include "oci/extensions/extension.hpp"
#include "oci/extensions/prepared.hpp"
#include "runtime/jail/harden.hpp"
#include "runtime/jail/report.hpp"
#include "runtime/sys/procfs.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr std::string_view key = "jail";
constexpr std::string_view profiles[] = {"hardened", "vmm"};

// Empty, or one of `profiles`.
std::string profile_of(const std::optional<policy::Written>& written) {
    if (!written) return {};
    std::string name = written->is_json() ? written->json : text::join(written->words, " ");
    if (std::ranges::find(profiles, name) == std::end(profiles)) {
        written->reject(name, fmt::format("not {}{}", text::join(profiles, " or "),
                                          text::suggestion(name, profiles)));
    }
    return name;
}

void check_config(const policy::OperatorConfig& config) {
    profile_of(config.floor(key));
}

void check_policies(const Policies& policies) {
    profile_of(policies.annotation(key));
}

void harden(const Policies& policies, jail::Plan& plan) {
    jail::harden(plan, profile_of(policies.config.floor(key)),
                 profile_of(policies.annotation(key)));
}

std::unique_ptr<Setup> plan_create(Prepared& prepared) {
    harden(prepared.policies, prepared.plan);
    return nullptr;
}

std::unique_ptr<Setup> plan_exec(const Container&, const Policies& policies, jail::Plan& plan) {
    harden(policies, plan);
    return nullptr;
}

CheckpointTerms checkpoint(const Container&, const Policies& policies, CriuUse) {
    CheckpointTerms terms;
    for (const auto& written : {policies.config.floor(key), policies.annotation(key)}) {
        if (written) terms.required.push_back("the jail profile " + profile_of(written));
    }
    return terms;
}

InspectedLayer examine(const Inspected& subject) {
    const auto& notes = subject.report.notes;
    const auto note = std::ranges::find(notes, key, &jail::Note::layer);
    if (note == notes.end()) return {};
    const sys::ThreadStatus& status = subject.status;
    return {.in_force = status.no_new_privs && status.capabilities.bounding == 0 &&
                        status.seccomp_mode == SECCOMP_MODE_FILTER,
            .detail = note->text};
}

}  // namespace

extern constexpr Extension hardened_extension{
    .name = "hardened",
    .annotation = {.key = key, .has_floor = true, .sandbox_fallback = "hardened"},
    .check_config = check_config,
    .check_policies = check_policies,
    .plan_create = plan_create,
    .plan_exec = plan_exec,
    .checkpoint = checkpoint,
    .inspect = {"jail", examine},
};

}  // namespace stockade::oci
