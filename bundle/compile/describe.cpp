#include "bundle/compile/describe.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "bundle/spec/mount_options.hpp"
#include "bundle/spec/words.hpp"
#include "runtime/jail/pipeline.hpp"
#include "runtime/landlock/describe.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::bundle {
namespace {

using jail::Plan;
using Lines = std::vector<std::string>;

template <class Items, class Describe>
Lines each(const Items& items, const Describe& describe) {
    Lines lines;
    lines.reserve(items.size());
    for (const auto& item : items) lines.push_back(describe(item));
    return lines;
}

Lines new_namespaces(int types) {
    std::vector<std::string_view> names;
    for (const Word& type : namespace_types) {
        if ((types & type.value) != 0) names.push_back(type.name);
    }
    return {text::join(names, " ")};
}

constexpr int early_namespaces = CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;

Lines joined_namespaces(const Plan& plan) {
    return each(plan.namespaces.join, [](const jail::Namespaces::Existing& joined) {
        return fmt::format("{} {}", name_of(namespace_types, joined.type), joined.path);
    });
}

Lines id_maps(const Plan& plan) {
    Lines lines;
    const auto add = [&](const char* kind, const std::vector<jail::IdRange>& ranges) {
        for (const auto& [inside, outside, count] : ranges) {
            lines.push_back(fmt::format("{} {}-{} are {}-{} on the host", kind, inside,
                                        inside + count - 1, outside, outside + count - 1));
        }
    };
    add("uids", plan.namespaces.maps.uids);
    add("gids", plan.namespaces.maps.gids);
    return lines;
}

Lines clock_offsets(const Plan& plan) {
    return each(plan.namespaces.clock_offsets, [](const jail::Namespaces::ClockOffset& offset) {
        return fmt::format("{} {:+} s {:+} ns", name_of(clocks, offset.clock), offset.seconds,
                           std::int64_t{offset.nanoseconds});
    });
}

std::string mount_line(const jail::Mount& mount) {
    using enum jail::Mount::Kind;
    std::string what = mount.kind == remount ? "remount" : mount.type;
    if (mount.kind == bind) {
        what = fmt::format("{} {}", (mount.flags & MS_REC) != 0 ? "rbind" : "bind", mount.source);
    }
    std::vector<std::string> options = name_mount_options(mount);
    if (!mount.data.empty()) options.push_back(mount.data);
    if (options.empty()) return fmt::format("{}: {}", mount.destination, what);
    return fmt::format("{}: {} ({})", mount.destination, what, text::join(options, ","));
}

Lines devices(const Plan& plan) {
    Lines lines = each(plan.root->devices, [](const jail::Device& device) { return device.path; });
    if (plan.root->standard_devices) lines.emplace_back("the standard ones");
    return lines;
}

Lines entry(const Plan& plan) {
    using enum jail::Root::Entry;
    if (plan.root->entry == pivot) return {"pivot_root"};
    return {plan.root->entry == move ? "move and chroot" : "chroot"};
}

Lines environment(const Plan& plan) {
    const Lines names = each(plan.program->env, [](const std::string& variable) {
        return variable.substr(0, variable.find('='));
    });
    return {text::join(names, " ")};
}

Lines host_names(const Plan& plan) {
    Lines lines;
    if (!plan.hostname.empty()) lines.push_back("hostname " + plan.hostname);
    if (!plan.domainname.empty()) lines.push_back("domainname " + plan.domainname);
    return lines;
}

Lines sysctls(const Plan& plan) {
    return each(plan.sysctls, [](const jail::Sysctl& one) { return one.path + "=" + one.value; });
}

Lines root_flags(const Plan& plan) {
    const auto propagation = name_of(propagation_types, static_cast<int>(plan.root->propagation));
    return {fmt::format("{} {}", plan.root->read_only ? "read-only" : "writable", propagation)};
}

Lines scheduling(const Plan& plan) {
    const jail::Scheduling& asked = plan.scheduling;
    Lines lines;
    if (asked.policy) {
        lines.emplace_back(name_of(scheduler_policies, static_cast<int>(asked.policy->policy)));
    }
    if (asked.io_priority) {
        lines.emplace_back(name_of(io_classes, *asked.io_priority >> io_class_shift));
    }
    if (asked.memory_policy) {
        constexpr int without_flags = 0xff;
        lines.emplace_back(name_of(memory_policy_modes, asked.memory_policy->mode & without_flags));
    }
    return lines;
}

Lines rulesets(const Plan& plan) {
    return each(plan.landlock, [](const landlock::Ruleset& ruleset) {
        return fmt::format("{}: {}", ruleset.origin, text::join(landlock::describe(ruleset), " "));
    });
}

Lines groups(const Plan& plan) {
    const Lines ids = each(plan.user->groups, [](gid_t gid) { return std::to_string(gid); });
    return {ids.empty() ? "none" : text::join(ids, " ")};
}

Lines rlimits(const Plan& plan) {
    return each(plan.resource_limits, [](const jail::ResourceLimit& limit) {
        return fmt::format("{} soft {} hard {}", limit.name, limit.soft, limit.hard);
    });
}

Lines filters(const Plan& plan) {
    return each(plan.filters, [](const seccomp::Filter& filter) {
        return fmt::format("{}: {} instructions", filter.name, filter.program.size());
    });
}

Lines capabilities(const Plan& plan) {
    Lines lines;
    const auto add = [&](const char* set, sys::CapabilityMask mask) {
        if (mask == 0) return;
        lines.push_back(fmt::format("{} {}", set, text::join(sys::capability_names(mask), " ")));
    };
    add("bounding", plan.capabilities.bounding);
    add("effective", plan.capabilities.effective);
    add("permitted", plan.capabilities.permitted);
    add("inheritable", plan.capabilities.inheritable);
    add("ambient", plan.capabilities.ambient);
    return lines.empty() ? Lines{"none"} : lines;
}

struct Detail {
    std::string_view layer;
    Lines (*describe)(const Plan&);
};

// A layer that is not here does the same for every config.
constexpr Detail details[] = {
    {"oom-score", [](const Plan& plan) { return Lines{std::to_string(*plan.oom_score_adj)}; }},
    {"joined-namespaces", joined_namespaces},
    {"user-namespace", id_maps},
    {"net-ipc-uts-namespaces",
     [](const Plan& plan) { return new_namespaces(plan.namespaces.create & early_namespaces); }},
    {"mount-pid-namespaces",
     [](const Plan& plan) {
         return new_namespaces(plan.namespaces.create & ~early_namespaces & ~CLONE_NEWUSER);
     }},
    {"clock-offsets", clock_offsets},
    {"rootfs",
     [](const Plan& plan) {
         return Lines{plan.root->path + (plan.root->overlay ? ", under an overlay" : "")};
     }},
    {"mounts", [](const Plan& plan) { return each(plan.root->mounts, mount_line); }},
    {"devices", devices},
    {"enter-root", entry},
    {"environment", environment},
    {"host-names", host_names},
    {"sysctls", sysctls},
    {"read-only-paths", [](const Plan& plan) { return plan.root->read_only_paths; }},
    {"masked-paths", [](const Plan& plan) { return plan.root->masked_paths; }},
    {"root-flags", root_flags},
    {"scheduling", scheduling},
    {"apparmor", [](const Plan& plan) { return Lines{plan.apparmor_profile}; }},
    {"selinux", [](const Plan& plan) { return Lines{plan.selinux_label}; }},
    {"landlock", rulesets},
    {"groups", groups},
    {"rlimits", rlimits},
    {"user",
     [](const Plan& plan) {
         return plan.user ? Lines{fmt::format("{}:{}", plan.user->uid, plan.user->gid)} : Lines{};
     }},
    {"program",
     [](const Plan& plan) {
         return Lines{fmt::format("{} (in {})", plan.program->args[0], plan.program->cwd)};
     }},
    {"seccomp", filters},
    {"capabilities", capabilities},
};

}  // namespace

std::string describe_plan(const Plan& plan) {
    std::vector<Lines> rows{{"LAYER", "DETAILS"}};
    for (const std::string_view layer : jail::wanted_layers(plan)) {
        const Detail* detail = std::ranges::find(details, layer, &Detail::layer);
        Lines lines = detail == std::end(details) ? Lines{} : detail->describe(plan);
        for (const jail::Note& note : plan.notes) {
            if (note.layer == layer) lines.push_back("note: " + note.text);
        }
        if (lines.empty()) lines.emplace_back();
        for (size_t i = 0; i < lines.size(); ++i) {
            rows.push_back({std::string(i == 0 ? layer : ""), std::string(text::trim(lines[i]))});
        }
    }
    return text::table(rows);
}

}  // namespace stockade::bundle
