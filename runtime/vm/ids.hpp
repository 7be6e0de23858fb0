// The users and groups that a user namespace has.
#pragma once

#include <sys/types.h>

#include <string_view>

#include "runtime/sys/id_maps.hpp"

namespace stockade::vm {

// The user and group of every process on the host that needs no identity.
inline constexpr uid_t unprivileged_id = 65534;

// `lines` is a uid_map or gid_map of procfs.
std::vector<sys::IdRange> parse_id_map(std::string_view lines);
sys::IdMaps own_id_maps();

bool has_unprivileged_id(const sys::IdMaps& maps);

}  // namespace stockade::vm
