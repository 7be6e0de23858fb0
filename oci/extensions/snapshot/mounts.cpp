#include "oci/extensions/snapshot/mounts.hpp"

#include <algorithm>

#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci {

jail::Mount& volume_mount(jail::Root& root, const std::string& path) {
    using Kind = jail::Mount::Kind;
    // A later mount on the path or above it hides an earlier one.
    const auto mount =
        std::find_if(root.mounts.rbegin(), root.mounts.rend(), [&](const jail::Mount& each) {
            return each.kind != Kind::remount &&
                   sys::is_within(path, sys::clean_path(each.destination));
        });
    if (mount == root.mounts.rend() || sys::clean_path(mount->destination) != path) {
        throw Error("nothing is mounted there; bind a folder to it, as with '-v DIR:{}'", path);
    }
    if (mount->kind != Kind::bind) throw Error("the mount there is not a bind mount");
    if (mount->id_mapping) throw Error("an id-mapped mount cannot be copy-on-write");
    return *mount;
}

std::vector<snapshot::Volume> volumes_of(const snapshot::Policy& policy) {
    std::vector<snapshot::Volume> volumes;
    volumes.reserve(policy.volumes.size());
    for (const std::string& path : policy.volumes) volumes.push_back({.path = path});
    return volumes;
}

snapshot::FindSource source_finder(jail::Root& root) {
    return [&root](const std::string& path) {
        std::string source = sys::real_path(volume_mount(root, path).source);
        if (!S_ISDIR(sys::status_of(sys::open_at(FdRef::cwd(), source, O_PATH)).st_mode)) {
            throw Error("'{}' is not a folder, and only a folder can be copy-on-write", source);
        }
        return source;
    };
}

jail::Overlay overlay_of(const snapshot::OverlayFolders& folders, const std::string& selinux_label,
                         bool is_volatile) {
    return {folders.lowers, folders.upper, folders.work, selinux_label, is_volatile};
}

void add_volume_overlays(jail::Root& root, const snapshot::Attached& attached,
                         const std::string& selinux_label, bool is_volatile) {
    for (const auto& [path, folders] : attached.volumes) {
        volume_mount(root, path).overlay = overlay_of(folders, selinux_label, is_volatile);
    }
}

}  // namespace stockade::oci
