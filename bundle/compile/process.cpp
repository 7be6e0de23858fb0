#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <numeric>

#include "bundle/compile/crun_annotations.hpp"
#include "bundle/compile/parts.hpp"
#include "bundle/spec/words.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::bundle {
namespace {

using sys::CapabilityMask;

// Engines may run with a umask of 0, which a container should not inherit.
constexpr mode_t default_umask = 0022;

void note_ignored(jail::Plan& plan, std::string_view what, const std::vector<std::string>& names,
                  bool warn) {
    if (names.empty()) return;
    plan.notes.push_back({.layer = "capabilities",
                          .text = fmt::format("ignoring {}: {}", what, text::join(names, ", ")),
                          .warn = warn});
}

CapabilityMask to_mask(const std::vector<std::string>& names, std::vector<std::string>& unknown) {
    CapabilityMask mask = 0;
    for (const std::string& name : names) {
        if (const auto number = sys::capability_number(name)) {
            mask |= sys::capability_bit(*number);
        } else {
            unknown.push_back(name);
        }
    }
    return mask;
}

// The spec wants a warning, not an error, for whatever cannot be granted. Engines ask for such
// capabilities as a matter of routine, but an unknown name is someone's mistake.
void compile_capabilities(const Capabilities& asked, CapabilityMask grantable,
                          const Options& options, jail::Plan& plan) {
    std::vector<std::string> unknown;
    sys::CapabilitySets& sets = plan.capabilities;
    sets = {.bounding = to_mask(asked.bounding, unknown),
            .effective = to_mask(asked.effective, unknown),
            .permitted = to_mask(asked.permitted, unknown),
            .inheritable = to_mask(asked.inheritable, unknown),
            .ambient = to_mask(asked.ambient, unknown)};
    std::ranges::sort(unknown);
    unknown.erase(std::ranges::unique(unknown).begin(), unknown.end());
    note_ignored(plan, "unknown capabilities", unknown, true);

    const auto limit = [&](std::initializer_list<CapabilityMask*> masks, CapabilityMask allowed,
                           std::string_view what) {
        CapabilityMask dropped = 0;
        for (CapabilityMask* mask : masks) {
            dropped |= *mask & ~allowed;
            *mask &= allowed;
        }
        note_ignored(plan, what, sys::capability_names(dropped), !options.shares_stderr);
    };
    limit({&sets.bounding, &sets.effective, &sets.permitted, &sets.inheritable, &sets.ambient},
          grantable, "capabilities that the runtime does not have");
    limit({&sets.effective}, sets.permitted, "effective capabilities that are not permitted");
    limit({&sets.inheritable}, sets.bounding, "inheritable capabilities outside the bounding set");
    limit({&sets.ambient}, sets.permitted & sets.inheritable,
          "ambient capabilities that are not both permitted and inheritable");
}

// Keeps only the last entry for each name, in order. A C library would use the first.
std::vector<std::string> without_repeats(const std::vector<std::string>& env) {
    const auto name = [&](size_t i) {
        return std::string_view(env[i]).substr(0, env[i].find('='));
    };
    std::vector<size_t> order(env.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t i) { return std::pair(name(i), i); });
    std::vector<bool> replaced(env.size());
    for (size_t i = 1; i < order.size(); ++i) {
        replaced[order[i - 1]] = name(order[i - 1]) == name(order[i]);
    }
    std::vector<std::string> kept;
    kept.reserve(env.size());
    for (size_t i = 0; i < env.size(); ++i) {
        if (!replaced[i]) kept.push_back(env[i]);
    }
    return kept;
}

jail::Program compile_program(const Process& process, const Options& options) {
    jail::Program program{.args = process.args,
                          .env = without_repeats(process.env),
                          .cwd = process.cwd,
                          .preserved_descriptors = options.preserved_descriptors};
    // An empty HOME counts as unset, so the home is looked up in /etc/passwd.
    std::erase(program.env, "HOME=");
    if (process.terminal) {
        const ConsoleSize size = process.console_size.value_or(ConsoleSize{});
        program.terminal = {.rows = size.height, .columns = size.width};
    }
    return program;
}

}  // namespace

void compile_process(const Spec& spec, const Process& process, const Host& host,
                     const Options& options, jail::Plan& plan) {
    plan.oom_score_adj = process.oom_score_adj;
    plan.resource_limits = process.rlimits;
    plan.scheduling.policy = process.scheduler;
    if (const auto& io = process.io_priority) {
        plan.scheduling.io_priority = io->io_class << io_class_shift | io->priority;
    }
    plan.umask = process.user.umask.value_or(default_umask);
    if (host.apparmor) plan.apparmor_profile = process.apparmor_profile;
    plan.selinux_label = process.selinux_label;
    plan.no_new_privs = process.no_new_privileges;
    plan.user = {
        .uid = process.user.uid, .gid = process.user.gid, .groups = process.user.additional_gids};
    if (keeps_original_groups(spec)) {
        plan.user->keeps_groups = true;
        plan.notes.push_back(
            {.layer = "user",
             .text = fmt::format("keeps the caller's groups, by {}", keep_groups_annotation),
             .warn = false});
    }
    if (process.capabilities) {
        const bool gains_all = spec.linux.has_namespace(CLONE_NEWUSER);
        compile_capabilities(*process.capabilities,
                             gains_all ? host.kernel_capabilities : host.own_capabilities, options,
                             plan);
    }
    plan.program = compile_program(process, options);
}

}  // namespace stockade::bundle
