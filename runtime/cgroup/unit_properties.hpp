// Converts limits, device rules and annotations to properties of a systemd unit. It does no I/O.
#pragma once

#include "runtime/cgroup/resources.hpp"
#include "runtime/cgroup/variant.hpp"

namespace stockade::cgroup::systemd {

struct Property {
    std::string name;
    Variant value;
    int since_version = 0;  // The first systemd that accepts it, if a supported host may be older.
};

// A limit that systemd has no property for is left out.
std::vector<Property> limit_properties(const Resources& resources, bool v2);

// Never allows more than the rules do, and less where systemd cannot express them.
std::vector<Property> device_properties(const std::vector<DeviceRule>& rules);

// From the annotations org.systemd.property.NAME.
std::vector<Property> annotated_properties(
    const std::vector<std::pair<std::string, std::string>>& annotations);

}  // namespace stockade::cgroup::systemd
