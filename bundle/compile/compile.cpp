#include "bundle/compile/compile.hpp"

#include "bundle/compile/crun_annotations.hpp"
#include "bundle/compile/needs.hpp"
#include "bundle/compile/parts.hpp"
#include "bundle/spec/kernel_names.hpp"
#include "bundle/spec/mount_options.hpp"
#include "bundle/spec/words.hpp"
#include "runtime/seccomp/compile.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::bundle {
namespace {

void throw_first(const std::vector<std::string>& problems, const Options& options) {
    if (!problems.empty()) throw Error("{}: {}", options.source, problems.front());
}

void compile_namespaces(const Linux& linux, jail::Plan& plan) {
    jail::Namespaces& namespaces = plan.namespaces;
    for (const auto& [type, path] : linux.namespaces) {
        if (path.empty()) {
            namespaces.create |= type;
        } else {
            namespaces.join.push_back({.type = type, .path = path});
        }
    }
    namespaces.clock_offsets = linux.time_offsets;
    if (linux.creates_namespace(CLONE_NEWUSER)) {
        namespaces.maps = linux.mappings;
    } else if (!linux.mappings.uids.empty() || !linux.mappings.gids.empty()) {
        // Engines send both for the members of a pod.
        plan.notes.push_back({.layer = "namespaces",
                              .text = "the joined user namespace keeps its own id mappings",
                              .warn = false});
    }
}

void compile_seccomp(const seccomp::Profile& profile, const Options& options, jail::Plan& plan) {
    seccomp::Compiled compiled;
    try {
        compiled = seccomp::compile(profile, options.cache_dir);
    } catch (const Error& error) {
        throw Error("{}: linux.seccomp.{}", options.source, error.what());
    }
    plan.filters.push_back(std::move(compiled.filter));
    if (compiled.unknown_syscalls.empty()) return;
    // Every engine's profile has some, so they are not worth a warning.
    plan.notes.push_back(
        {.layer = "seccomp",
         .text = "no rule for unknown system calls: " + text::join(compiled.unknown_syscalls, ", "),
         .warn = false});
}

// What the config says about every process of the container, the first and the later ones.
void compile_shared(const Linux& linux, const Options& options, jail::Plan& plan) {
    if (!options.no_new_keyring) plan.keyring = "_ses." + options.id;
    if (const auto& policy = linux.memory_policy) {
        plan.scheduling.memory_policy = {.mode = policy->mode | policy->flags,
                                         .nodes = policy->nodes};
    }
    if (const auto& personality = linux.personality) {
        plan.personality = personality->domain;
        if (!personality->flags.empty()) {
            plan.notes.push_back({.layer = "personality",
                                  .text = "ignoring personality flags, of which the spec defines "
                                          "none: " +
                                          text::join(personality->flags, ", ")});
        }
    }
    if (linux.seccomp) compile_seccomp(*linux.seccomp, options, plan);
}

Process with_defaults(Process process, const Process& first) {
    if (!process.capabilities) process.capabilities = first.capabilities;
    if (process.rlimits.empty()) process.rlimits = first.rlimits;
    if (process.apparmor_profile.empty()) process.apparmor_profile = first.apparmor_profile;
    if (process.selinux_label.empty()) process.selinux_label = first.selinux_label;
    if (!process.user.umask) process.user.umask = first.user.umask;
    if (!process.oom_score_adj) process.oom_score_adj = first.oom_score_adj;
    if (!process.scheduler) process.scheduler = first.scheduler;
    if (!process.io_priority) process.io_priority = first.io_priority;
    if (!process.exec_cpu_affinity) process.exec_cpu_affinity = first.exec_cpu_affinity;
    return process;
}

}  // namespace

jail::Plan compile(const Spec& spec, const Host& host, const Options& options) {
    const Linux& linux = spec.linux;
    throw_first(unmet_needs(spec, host), options);
    jail::Plan plan{
        .net_devices = linux.net_devices, .hostname = spec.hostname, .domainname = spec.domainname};
    compile_namespaces(linux, plan);
    compile_root(spec, options, plan);
    for (const auto& [key, value] : linux.sysctl) {
        plan.sysctls.push_back({.path = sysctl_path(key), .value = value});
    }
    if (spec.process) compile_process(spec, *spec.process, host, options, plan);
    compile_shared(linux, options, plan);
    note_unsupported_annotations(spec, plan);
    return plan;
}

jail::Plan compile_exec(const Spec& spec, const Process& process, const Host& host,
                        const Options& options) {
    const Process complete = spec.process ? with_defaults(process, *spec.process) : process;
    throw_first(unmet_needs(complete, host), options);
    jail::Plan plan;
    for (const Namespace& each : spec.linux.namespaces) plan.namespaces.enter |= each.type;
    compile_process(spec, complete, host, options, plan);
    if (const auto& affinity = complete.exec_cpu_affinity) {
        plan.scheduling.initial_cpus = affinity->initial;
        plan.scheduling.final_cpus = affinity->final;
    }
    compile_shared(spec.linux, options, plan);
    return plan;
}

std::optional<uid_t> cgroup_owner(const Spec& spec) {
    const Linux& linux = spec.linux;
    if (!linux.creates_namespace(CLONE_NEWCGROUP)) return std::nullopt;
    const uid_t uid = spec.process ? spec.process->user.uid : 0;
    for (const Mount& mount : spec.mounts) {
        if (mount.source != "cgroup" || sys::clean_path(mount.destination) != "/sys/fs/cgroup") {
            continue;
        }
        const MountOptions options = parse_mount_options(mount);
        const std::uint64_t set = options.attributes.set | options.recursive_attributes.set;
        if ((set & MOUNT_ATTR_RDONLY) != 0) continue;
        return linux.has_namespace(CLONE_NEWUSER) ? host_id(linux.mappings.uids, uid) : uid;
    }
    return std::nullopt;
}

}  // namespace stockade::bundle
