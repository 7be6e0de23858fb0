#include <net/if.h>

#include <algorithm>

#include "bundle/spec/kernel_names.hpp"
#include "bundle/spec/words.hpp"
#include "bundle/validate/problems.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::bundle {
namespace {

constexpr size_t max_id_ranges = 340;  // The kernel's limit.

void check_namespaces(const Linux& linux, Problems& problems) {
    int seen = 0;
    for (size_t i = 0; i < linux.namespaces.size(); ++i) {
        const auto& [type, path] = linux.namespaces[i];
        if ((seen & type) != 0) {
            problems.add(fmt::format("linux.namespaces[{}].type", i), "{} is listed twice",
                         name_of(namespace_types, type));
        }
        seen |= type;
        if (!path.empty() && !path.starts_with('/')) {
            problems.add(fmt::format("linux.namespaces[{}].path", i),
                         "'{}' is not an absolute path", path);
        }
    }
    if (!linux.time_offsets.empty() && !linux.creates_namespace(CLONE_NEWTIME)) {
        problems.add("linux.timeOffsets", "needs a new time namespace");
    }
}

void check_ranges(std::span<const jail::IdRange> ranges, std::string_view owner, const char* key,
                  Problems& problems) {
    if (ranges.size() > max_id_ranges) {
        problems.add(fmt::format("{}.{}", owner, key), "the kernel takes at most {} ranges",
                     max_id_ranges);
        return;
    }
    for (size_t i = 0; i < ranges.size(); ++i) {
        const jail::IdRange& range = ranges[i];
        const auto at = [&] { return fmt::format("{}.{}[{}]", owner, key, i); };
        if (std::uint64_t{std::max(range.inside, range.outside)} + range.count > UINT32_MAX) {
            problems.add(at(), "reaches beyond the highest id");
        }
        for (size_t j = 0; j < i; ++j) {
            const jail::IdRange& earlier = ranges[j];
            const auto overlap = [&](std::uint64_t start, std::uint64_t earlier_start) {
                return start < earlier_start + earlier.count && earlier_start < start + range.count;
            };
            if (overlap(range.inside, earlier.inside) || overlap(range.outside, earlier.outside)) {
                problems.add(at(), "overlaps {}[{}]", key, j);
                break;
            }
        }
    }
}

void check_user_namespace(const Spec& spec, Problems& problems) {
    const Linux& linux = spec.linux;
    const auto check_presence = [&](const char* path, const std::vector<jail::IdRange>& ranges) {
        if (ranges.empty() && linux.creates_namespace(CLONE_NEWUSER)) {
            problems.add(path, "is required with a new user namespace");
        } else if (!ranges.empty() && !linux.has_namespace(CLONE_NEWUSER)) {
            problems.add(path, "needs a user namespace");
        }
    };
    check_presence("linux.uidMappings", linux.mappings.uids);
    check_presence("linux.gidMappings", linux.mappings.gids);
    check_mappings(linux.mappings, "linux", problems);

    if (!spec.process || !linux.creates_namespace(CLONE_NEWUSER)) return;
    const User& user = spec.process->user;
    if (!linux.mappings.uids.empty() && !host_id(linux.mappings.uids, user.uid)) {
        problems.add("process.user.uid", "{} is not in linux.uidMappings", user.uid);
    }
    if (!linux.mappings.gids.empty() && !host_id(linux.mappings.gids, user.gid)) {
        problems.add("process.user.gid", "{} is not in linux.gidMappings", user.gid);
    }
}

void check_sysctl(const Linux& linux, const std::string& key, Problems& problems) {
    const auto at = [&] { return "linux.sysctl." + key; };
    const std::string path = sysctl_path(key);
    const int type = sysctl_namespace(path);
    if (sys::clean_path(path) != "/" + path) {
        problems.add(at(), "is not the name of a sysctl");
    } else if (path == "kernel/hostname") {
        problems.add(at(), "is set through the hostname field");
    } else if (type == 0) {
        problems.add(at(), "is in no namespace, so it would change the whole host");
    } else if (!linux.has_namespace(type)) {
        problems.add(at(), "would change the host, since the container has no {} namespace",
                     name_of(namespace_types, type));
    }
}

bool is_interface_name(std::string_view name) {
    return !name.empty() && name.size() < IFNAMSIZ && name != "." && name != ".." &&
           name.find_first_of("/: \t\n\r\f\v") == std::string_view::npos;
}

void check_net_devices(const Linux& linux, Problems& problems) {
    if (!linux.net_devices.empty() && !linux.has_namespace(CLONE_NEWNET)) {
        problems.add("linux.netDevices", "needs a network namespace");
    }
    for (const auto& [host_name, name] : linux.net_devices) {
        const std::string& suspect = is_interface_name(host_name) ? name : host_name;
        if (!is_interface_name(suspect)) {
            problems.add("linux.netDevices." + host_name,
                         "'{}' is not the name of a network interface", suspect);
        }
    }
}

void check_devices(const Linux& linux, Problems& problems) {
    for (size_t i = 0; i < linux.devices.size(); ++i) {
        const std::string& path = linux.devices[i].path;
        if (sys::clean_path(path) == "/") {
            problems.add(fmt::format("linux.devices[{}].path", i), "'{}' is not the path of a file",
                         path);
        }
    }
}

void check_restricted_paths(const Linux& linux, const char* field,
                            const std::vector<std::string>& paths, Problems& problems) {
    if (!paths.empty() && !linux.has_namespace(CLONE_NEWNS)) {
        problems.add(field, "needs a mount namespace");
    }
    for (size_t i = 0; i < paths.size(); ++i) {
        if (paths[i].starts_with('/')) continue;
        problems.add(fmt::format("{}[{}]", field, i), "'{}' is not an absolute path", paths[i]);
    }
}

void check_memory_policy(const MemoryPolicy& policy, Problems& problems) {
    const std::string_view mode = name_of(memory_policy_modes, policy.mode);
    const bool takes_none = mode == "MPOL_DEFAULT" || mode == "MPOL_LOCAL";
    if (takes_none && !policy.nodes.empty()) {
        problems.add("linux.memoryPolicy.nodes", "must be empty with {}", mode);
    } else if (!takes_none && mode != "MPOL_PREFERRED" && policy.nodes.empty()) {
        problems.add("linux.memoryPolicy.nodes", "must not be empty with {}", mode);
    }
}

void check_seccomp(const seccomp::Profile& profile, Problems& problems) {
    if (profile.default_action == seccomp::Action::notify) {
        problems.add("linux.seccomp.defaultAction", "SCMP_ACT_NOTIFY cannot be the default");
    }
    if (!profile.listener_path.empty()) return;
    if (!profile.listener_metadata.empty()) {
        problems.add("linux.seccomp.listenerMetadata", "needs a listenerPath");
    }
    for (size_t i = 0; i < profile.syscalls.size(); ++i) {
        if (profile.syscalls[i].action != seccomp::Action::notify) continue;
        problems.add(fmt::format("linux.seccomp.syscalls[{}].action", i),
                     "SCMP_ACT_NOTIFY needs a listenerPath");
    }
}

}  // namespace

void check_mappings(const jail::IdMaps& maps, std::string_view owner, Problems& problems) {
    check_ranges(maps.uids, owner, "uidMappings", problems);
    check_ranges(maps.gids, owner, "gidMappings", problems);
}

void check_linux(const Spec& spec, Problems& problems) {
    const Linux& linux = spec.linux;
    check_namespaces(linux, problems);
    check_user_namespace(spec, problems);
    for (const auto& [key, value] : linux.sysctl) check_sysctl(linux, key, problems);
    check_net_devices(linux, problems);
    check_devices(linux, problems);
    check_restricted_paths(linux, "linux.maskedPaths", linux.masked_paths, problems);
    check_restricted_paths(linux, "linux.readonlyPaths", linux.readonly_paths, problems);
    if (linux.memory_policy) check_memory_policy(*linux.memory_policy, problems);
    if (linux.seccomp) check_seccomp(*linux.seccomp, problems);
    // The label goes between quotes among the options of a mount.
    if (linux.mount_label.find('"') != std::string::npos) {
        problems.add("linux.mountLabel", "must not hold a quotation mark");
    }
}

}  // namespace stockade::bundle
