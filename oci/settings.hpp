#pragma once

#include <string>

namespace stockade::oci {

// What the global flags choose.
struct Settings {
    enum class CgroupManager { cgroupfs, systemd, disabled };

    std::string root;              // The folder of all containers' state.
    bool root_is_default = false;  // No --root was given.
    CgroupManager cgroup_manager = CgroupManager::cgroupfs;
    bool rootless = false;  // Cgroups that we may not make are done without.
    bool has_log_file = false;
    std::string invoked_as;       // The last part of argv[0].
    std::string operator_config;  // Empty: the default one.
    std::string criu;             // Empty: the one on PATH.
};

}  // namespace stockade::oci
