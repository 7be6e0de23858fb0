// Converts the config's sysctl keys and ids to the kernel's.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/jail/plan.hpp"

namespace stockade::bundle {

// The file of a sysctl key below /proc/sys. As in sysctl.d(5), the first separator decides: after
// a dot, dots are slashes and slashes are dots.
std::string sysctl_path(std::string_view key);

// The CLONE_NEW* type of the namespace that this sysctl belongs to, or 0 if it is global.
int sysctl_namespace(std::string_view path);

// What a container's user or group is on the host, if it is mapped.
std::optional<std::uint32_t> host_id(std::span<const jail::IdRange> ranges, std::uint32_t id);

}  // namespace stockade::bundle
