#include "oci/extensions/vm/refusals.hpp"

#include <sched.h>
#include <sys/stat.h>

#include <algorithm>

#include "bundle/spec/words.hpp"
#include "runtime/landlock/policy.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/vm/guest/layout.hpp"

namespace stockade::oci {
namespace {

bool is_ours(const bundle::Namespace& joined, const char* file) {
    struct stat theirs{};
    struct stat ours{};
    return ::stat(joined.path.c_str(), &theirs) == 0 &&
           ::stat(fmt::format("/proc/self/ns/{}", file).c_str(), &ours) == 0 &&
           theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;
}

// A pod's network, IPC and UTS namespaces are joined on the host. The guest has its own besides.
void require_own_namespaces(const bundle::Linux& linux) {
    constexpr std::pair<int, const char*> needed[] = {{CLONE_NEWNS, "mnt"},
                                                      {CLONE_NEWPID, "pid"},
                                                      {CLONE_NEWNET, "net"},
                                                      {CLONE_NEWIPC, "ipc"},
                                                      {CLONE_NEWUTS, "uts"}};
    for (const auto& [type, file] : needed) {
        const bundle::Namespace* found = linux.find_namespace(type);
        const std::string_view name = name_of(bundle::namespace_types, type);
        if (found == nullptr || (!found->path.empty() && is_ours(*found, file))) {
            throw Error("linux.namespaces: a VM cannot share the host's {} namespace", name);
        }
        if (!found->path.empty() && (type == CLONE_NEWNS || type == CLONE_NEWPID)) {
            throw Error("linux.namespaces: a VM cannot join the {} namespace '{}'", name,
                        found->path);
        }
    }
}

// The file server runs as root of the container's user namespace.
void require_mapped_root(const char* field, const std::vector<sys::IdRange>& ranges) {
    if (ranges.empty() || std::ranges::count(ranges, 0U, &sys::IdRange::inside) > 0) return;
    throw Error("linux.{}: a VM needs a mapping for the container's ID 0", field);
}

}  // namespace

void require_possible_in_vm(const bundle::Spec& spec) {
    const bundle::Linux& linux = spec.linux;
    require_own_namespaces(linux);
    require_mapped_root("uidMappings", linux.mappings.uids);
    require_mapped_root("gidMappings", linux.mappings.gids);
    for (const jail::Device& device : linux.devices) {
        if (vm::guest::has_own_device(device.mode, device.number)) continue;
        throw Error(
            "linux.devices: a VM cannot be given the host's device '{}'; for every privilege "
            "inside the VM, use --cap-add=ALL instead of --privileged",
            device.path);
    }
    if (!linux.net_devices.empty()) {
        throw Error("linux.netDevices: a VM cannot be given the host's interface '{}'",
                    linux.net_devices.front().host_name);
    }
    if (linux.seccomp && !linux.seccomp->listener_path.empty()) {
        throw Error("linux.seccomp.listenerPath: a VM cannot pass a descriptor to the host");
    }
}

void check_landlock_records(Prepared& prepared) {
    constexpr std::string_view key = "landlock";
    const Policies& policies = prepared.policies;
    for (const auto& written : {policies.config.floor(key), policies.annotation(key)}) {
        if (!written) continue;
        const landlock::Policy policy = landlock::parse_policy(*written);
        if (policy.mode == landlock::Policy::Mode::learn) {
            throw Error("{}: a VM cannot use mode=learn; learn in a plain container",
                        written->origin);
        }
        if (!policy.logs) continue;
        prepared.plan.notes.push_back(
            {"vm",
             written->origin + ": in a VM the policy is enforced, but its log stays in the guest"});
    }
}

}  // namespace stockade::oci
