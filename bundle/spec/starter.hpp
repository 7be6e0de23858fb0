#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

namespace stockade::bundle {

struct Starter {
    struct Owner {
        uid_t uid = 0;
        gid_t gid = 0;
    };

    std::string_view version;       // Of the runtime spec.
    std::optional<Owner> rootless;  // The user who becomes root in the container.
    bool cgroup_namespace = false;
};

// The text of a config.json that runs a shell in "rootfs" with few rights.
std::string starter_config(const Starter& starter);

}  // namespace stockade::bundle
