// The uid and gid maps of user namespaces.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/sys/fd.hpp"

namespace stockade::sys {

struct IdRange {
    std::uint32_t inside = 0;
    std::uint32_t outside = 0;
    std::uint32_t count = 0;
};

struct IdMaps {
    std::vector<IdRange> uids;
    std::vector<IdRange> gids;
};

// Writes the maps of the new user namespace of `process`, which is a PID or "self". Without the
// privilege for them, it runs newuidmap and newgidmap. An empty map is left unwritten.
void write_id_maps(const std::string& process, const IdMaps& maps);

// A user namespace that has these maps and no process, for an id-mapped mount.
Fd make_user_namespace(const IdMaps& maps);

}  // namespace stockade::sys
