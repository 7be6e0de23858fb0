#include "runtime/snapshot/volumes.hpp"

#include <algorithm>

#include "runtime/sys/digest.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {

std::string volume_key(std::string_view path) {
    return text::short_digest(path);
}

void add_volume_path(std::vector<std::string>& paths, std::string_view path) {
    constexpr size_t max_length = 1024;
    const std::string clean = sys::clean_path(path);
    const auto parts = text::words(path, "/");
    if (!path.starts_with('/') || clean == "/" || std::ranges::count(parts, "..") > 0) {
        throw Error("a volume is an absolute path below the root, without '..'");
    }
    if (clean.size() > max_length) throw Error("a volume's path has at most {} bytes", max_length);
    if (std::ranges::binary_search(paths, clean)) return;
    if (paths.size() == max_volumes) throw Error("there may be at most {} volumes", max_volumes);
    for (const std::string& other : paths) {
        if (volume_key(other) != volume_key(clean)) continue;
        throw Error("the volumes '{}' and '{}' would share a folder in the store", other, clean);
    }
    paths.insert(std::ranges::upper_bound(paths, clean), clean);
}

}  // namespace stockade::snapshot
