#include "bundle/compile/needs.hpp"

#include <fmt/core.h>

#include "bundle/spec/kernel_names.hpp"
#include "bundle/spec/mount_options.hpp"
#include "bundle/spec/words.hpp"

namespace stockade::bundle {
namespace {

void add_needs_of_root(const Spec& spec, std::vector<std::string>& unmet) {
    if (!spec.linux.has_namespace(CLONE_NEWUSER)) {
        unmet.emplace_back(
            "linux.namespaces: without root, a container needs a user namespace "
            "(see 'spec --rootless')");
    }
    if (!spec.linux.net_devices.empty()) {
        unmet.emplace_back("linux.netDevices: only root can move a network device");
    }
    for (size_t i = 0; i < spec.mounts.size(); ++i) {
        if (parse_mount_options(spec.mounts[i]).id_map == MountOptions::IdMap::none) continue;
        unmet.push_back(fmt::format("mounts[{}]: only root can make an id-mapped mount", i));
    }
}

}  // namespace

std::vector<std::string> unmet_needs(const Process& process, const Host& host) {
    std::vector<std::string> unmet;
    const std::string& profile = process.apparmor_profile;
    if (!host.apparmor && !profile.empty() && profile != "unconfined") {
        unmet.emplace_back("process.apparmorProfile: AppArmor is not enabled on this host");
    }
    if (!host.selinux && !process.selinux_label.empty()) {
        unmet.emplace_back("process.selinuxLabel: SELinux is not enabled on this host");
    }
    return unmet;
}

std::vector<std::string> unmet_needs(const Spec& spec, const Host& host) {
    std::vector<std::string> unmet;
    if (spec.process) unmet = unmet_needs(*spec.process, host);
    if (!host.selinux && !spec.linux.mount_label.empty()) {
        unmet.emplace_back("linux.mountLabel: SELinux is not enabled on this host");
    }
    if (!host.is_root) add_needs_of_root(spec, unmet);
    for (const auto& [key, value] : spec.linux.sysctl) {
        const int type = sysctl_namespace(sysctl_path(key));
        if ((host.own_namespaces & type) == 0) continue;
        unmet.push_back(
            fmt::format("linux.sysctl.{}: would change the host, whose {} namespace is joined", key,
                        name_of(namespace_types, type)));
    }
    return unmet;
}

}  // namespace stockade::bundle
