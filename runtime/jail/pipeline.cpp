#include "runtime/jail/pipeline.hpp"

#include "runtime/jail/layers/layers.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::jail {
namespace {

using namespace layers;

// The order of the jail. Each comment says why a layer has its position.
constexpr const Layer* outer[] = {
    &oom_score,          // Lowering it needs the host's privilege,
    &limit_ceilings,     // and so does raising a hard limit.
    &last_maps,          // Forks a helper, which must not be the first in a PID namespace.
    &undumpable,         // Before we join anything that could inspect us.
    &joined_namespaces,  //
    &user_namespace,     // Those that follow must belong to it.
    &namespaces,         // Network, IPC and UTS, whose kernel memory would not fit a small limit.
    &cgroups,            // Before any descendant exists,
    &cpu_affinity,       //
    &inner_namespaces,   // and before the cgroup namespace takes its root from it.
    &clock_offsets,      // They cannot change once a process has entered.
    &running_root,       //
};

constexpr const Layer* inner[] = {
    &session,              //
    &keyring,              //
    &loopback,             // Hooks and sysctls may rely on it.
    &rootfs,               //
    &minimal_root,         //
    &mounts,               // proc must be mounted from inside the PID namespace.
    &links,                // They may lie in one of the mounts.
    &self_binds,           // On top of the mounts, whatever those are.
    &devices,              //
    &enter_root,           // Hooks run just before, while the host's paths still resolve.
    &null_streams,         //
    &environment,          // Reads the jail's /etc/passwd, and makes the cwd.
    &terminal,             // From the jail's own devpts, while /dev is writable.
    &host_names,           //
    &sysctls,              //
    &read_only_paths,      // After the last write.
    &masked_paths,         //
    &root_flags,           //
    &isolation_check,      //
    &scheduling,           // Needs the cpuset and the capabilities.
    &personality,          //
    &apparmor,             // Labels apply to the next execve, which must not be a hook's.
    &selinux,              //
    &last_user_namespace,  // Ends our privilege over the host.
    &no_new_privs,         //
    &groups,               // Reads procfs, which Landlock may deny.
    &landlock_rules,       // Forbids mounts; needs no_new_privs or privilege.
    &descriptors,          // No host directory may be reachable as the cwd or the program.
    &resource_limits,      // A low one would break what came before.
    &user,                 // Keeps CAP_SYS_ADMIN, if loading the filters needs it.
    &signals,              // Changing the user clears the parent-death signal.
    &program,              // Looked up with the final rights.
    &seccomp_filters,      // So late that a profile need not allow our own calls.
    &capabilities,         // Drops the last privilege.
};

template <class Visit>
void for_each_wanted(const Plan& plan, const Visit& visit) {
    for (const Stage stage : {outer_stage(), inner_stage()}) {
        for (const Layer* layer : stage) {
            if (layer->wanted(plan)) visit(*layer);
        }
    }
}

}  // namespace

Stage outer_stage() {
    return outer;
}

Stage inner_stage() {
    return inner;
}

void apply(Stage stage, const Plan& plan, Context& context) {
    for (const Layer* layer : stage) {
        if (!layer->wanted(plan)) continue;
        log::debug("layer {}", layer->name);
        in_context(layer->name, [&] { layer->apply(plan, context); });
    }
}

std::vector<std::string_view> wanted_layers(const Plan& plan) {
    std::vector<std::string_view> names;
    for_each_wanted(plan, [&](const Layer& layer) { names.push_back(layer.name); });
    return names;
}

void verify(const Plan& plan, const sys::ThreadStatus& status, Report& report) {
    const Report earlier = std::exchange(report, {.notes = plan.notes});
    report.notes.insert(report.notes.end(), earlier.notes.begin(), earlier.notes.end());
    for_each_wanted(plan, [&](const Layer& layer) {
        if (const Report::Entry* entry = earlier.find(layer.name)) {
            report.layers.push_back(*entry);
            return;
        }
        try {
            if (layer.verify != nullptr) layer.verify(plan, status);
            report.record(layer.name, Report::Outcome::applied);
        } catch (const Error& mismatch) {
            report.record(layer.name, Report::Outcome::failed, mismatch.what());
        }
    });
}

}  // namespace stockade::jail
