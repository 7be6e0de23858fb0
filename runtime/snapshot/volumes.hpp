// A volume is a bind mount that is copy-on-write: the host's folder is only read, and the changes
// are kept in the store beside those of the root filesystem.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stockade::snapshot {

inline constexpr size_t max_volumes = 16;

struct Volume {
    std::string path;    // In the container.
    std::string source;  // On the host.
    // DirectoryId::identity of the source when the writes began. It does not count for equality.
    std::string source_id;

    bool operator==(const Volume& other) const {
        return path == other.path && source == other.source;
    }
};

// The name of a volume's folders in the store.
std::string volume_key(std::string_view path);

// Adds a volume's path to a sorted list, unless it is there. Throws if the path is not absolute,
// is the root or has "..", or if there would be too many.
void add_volume_path(std::vector<std::string>& paths, std::string_view path);

}  // namespace stockade::snapshot
