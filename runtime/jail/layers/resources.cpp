// Per-process limits and scheduling. Limits on a whole container are set in its cgroup.
#include <sys/personality.h>
#include <sys/resource.h>

#include "runtime/jail/layers/layers.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/thread.hpp"

namespace stockade::jail::layers {
namespace {

bool has_limits(const Plan& plan) {
    return !plan.resource_limits.empty();
}

void set_limit(const ResourceLimit& limit, const rlimit& value) {
    sys::check(::setrlimit(limit.resource, &value), "set {} to {} (soft) and {} (hard)", limit.name,
               limit.soft, limit.hard);
}

void raise_ceilings(const Plan& plan, Context&) {
    for (const ResourceLimit& limit : plan.resource_limits) {
        rlimit now{};
        sys::check(::getrlimit(limit.resource, &now), "read {}", limit.name);
        if (limit.hard > now.rlim_max) set_limit(limit, {now.rlim_cur, limit.hard});
    }
}

void set_limits(const Plan& plan, Context&) {
    for (const ResourceLimit& limit : plan.resource_limits)
        set_limit(limit, {limit.soft, limit.hard});
}

bool has_scheduling(const Plan& plan) {
    const Scheduling& wish = plan.scheduling;
    return wish.policy || wish.io_priority || wish.memory_policy;
}

void set_scheduling(const Plan& plan, Context&) {
    const Scheduling& wish = plan.scheduling;
    if (wish.policy) sys::set_scheduling_policy(*wish.policy);
    if (wish.io_priority) sys::set_io_priority(*wish.io_priority);
    if (wish.memory_policy)
        sys::set_memory_policy(wish.memory_policy->mode, wish.memory_policy->nodes);
}

}  // namespace

constexpr Layer oom_score{
    "oom-score", [](const Plan& plan) { return plan.oom_score_adj.has_value(); },
    [](const Plan& plan, Context& context) {
        sys::write_procfs(context.proc, "self/oom_score_adj", std::to_string(*plan.oom_score_adj));
    }};

constexpr Layer limit_ceilings{"rlimit-ceilings", has_limits, raise_ceilings};

constexpr Layer resource_limits{"rlimits", has_limits, set_limits};

constexpr Layer cpu_affinity{
    "cpu-affinity", [](const Plan& plan) { return !plan.scheduling.final_cpus.empty(); },
    [](const Plan& plan, Context&) { sys::set_cpu_affinity(plan.scheduling.final_cpus); }};

constexpr Layer scheduling{"scheduling", has_scheduling, set_scheduling};

constexpr Layer personality{"personality",
                            [](const Plan& plan) { return plan.personality.has_value(); },
                            [](const Plan& plan, Context&) {
                                sys::check(::personality(*plan.personality), "set the personality");
                            }};

}  // namespace stockade::jail::layers
