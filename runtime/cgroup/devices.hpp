// Which devices a container may use. v1's lists, v2's filter and systemd's properties are all
// generated from one DevicePolicy.
#pragma once

#include "runtime/cgroup/location.hpp"

namespace stockade::cgroup {

struct DeviceSet {
    static constexpr std::int64_t any = -1;
    // The values of BPF_DEVCG_ACC_*.
    enum Access : unsigned { mknod = 1, read = 2, write = 4, all = 7 };

    char type = 'c';
    std::int64_t major = any;
    std::int64_t minor = any;
    unsigned access = all;

    bool operator==(const DeviceSet&) const = default;
    std::string access_letters() const;
    // As v1 writes it: "c 1:* rw".
    std::string text() const;
};

struct DevicePolicy {
    bool allow_by_default = false;
    std::vector<DeviceSet> exceptions;

    bool allows_all() const { return allow_by_default && exceptions.empty(); }
};

// The result of denying everything, applying `rules` in order, and allowing the standard devices.
// Throws for a rule that reverses part of an earlier one, which v1 would silently ignore.
DevicePolicy device_policy(const std::vector<DeviceRule>& rules);

// Device rules need a devices cgroup, and root in the host's user namespace.
bool can_restrict_devices(const Location& location);
void restrict_devices(const Directory& directory, const DevicePolicy& policy);

}  // namespace stockade::cgroup
