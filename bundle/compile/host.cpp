#include "bundle/compile/host.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "bundle/spec/kernel_names.hpp"
#include "bundle/spec/words.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::bundle {
namespace {

bool has_apparmor() {
    const auto enabled =
        sys::read_file_if_exists(FdRef::cwd(), "/sys/module/apparmor/parameters/enabled");
    return enabled && enabled->starts_with('Y');
}

bool has_selinux() {
    struct statfs status{};
    if (::statfs("/sys/fs/selinux", &status) < 0 || status.f_type != SELINUX_MAGIC) return false;
    // Every process has the label "kernel" until a policy is loaded.
    const std::string label = sys::read_file(FdRef::cwd(), "/proc/self/attr/current");
    return std::string_view(label.c_str()) != "kernel";
}

sys::CapabilityMask own_capabilities() {
    const sys::CapabilitySets sets = sys::current_capabilities();
    // After execve, a permitted capability can lie outside the bounding set only if it is
    // inheritable. Checking that first saves nearly every caller a system call per capability.
    return sets.inheritable == 0 ? sets.permitted : sets.permitted & sys::current_bounding_set();
}

bool is_own_namespace(const Namespace& joined) {
    const std::string_view name =
        joined.type == CLONE_NEWNET ? "net" : name_of(namespace_types, joined.type);
    struct stat theirs{};
    struct stat ours{};
    // A missing path is reported later, when the namespace is joined.
    if (::stat(joined.path.c_str(), &theirs) < 0) return false;
    const std::string own_path = fmt::format("/proc/self/ns/{}", name);
    sys::check(::stat(own_path.c_str(), &ours), "stat '{}'", own_path);
    return sys::same_file(theirs, ours);
}

// Only a sysctl makes it matter whether a joined namespace is the caller's.
int own_namespaces(const Linux& linux) {
    int changed = 0;
    for (const auto& [key, value] : linux.sysctl) changed |= sysctl_namespace(sysctl_path(key));
    int own = 0;
    for (const Namespace& each : linux.namespaces) {
        if ((each.type & changed) != 0 && !each.path.empty() && is_own_namespace(each)) {
            own |= each.type;
        }
    }
    return own;
}

Host probe_for_process(const Spec& spec, const Process* exec_process) {
    bool wants_apparmor = false;
    bool wants_selinux = !spec.linux.mount_label.empty();
    for (const Process* process : {spec.process ? &*spec.process : nullptr, exec_process}) {
        if (process == nullptr) continue;
        wants_apparmor |= !process->apparmor_profile.empty();
        wants_selinux |= !process->selinux_label.empty();
    }
    return {.is_root = ::geteuid() == 0,
            .kernel_capabilities = sys::kernel_capabilities(),
            .own_capabilities = own_capabilities(),
            .apparmor = wants_apparmor && has_apparmor(),
            .selinux = wants_selinux && has_selinux()};
}

}  // namespace

Host probe_host(const Spec& spec) {
    Host host = probe_for_process(spec, nullptr);
    host.own_namespaces = own_namespaces(spec.linux);
    return host;
}

Host probe_host(const Spec& spec, const Process& process) {
    return probe_for_process(spec, &process);
}

}  // namespace stockade::bundle
