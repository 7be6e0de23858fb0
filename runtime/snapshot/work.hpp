// Creating, rolling back and discarding a container's writes in the store.
#pragma once

#include <functional>

#include "runtime/snapshot/base.hpp"
#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

// The folders of one overlay. The paths are absolute.
struct OverlayFolders {
    std::vector<std::string> lowers;  // Topmost first, ending with the rootfs or the host's folder.
    std::string upper;
    std::string work;
};

// A container's writes, ready to be mounted.
struct Attached : OverlayFolders {
    std::map<std::string, OverlayFolders> volumes;  // By their paths in the container.
    std::string memory;  // CRIU's images, if the snapshot has any and is still unchanged.
    std::vector<std::string> warnings;
};

// Gives the host's folder that is bound at a path of the container, or throws if there is none.
using FindSource = std::function<std::string(const std::string& path)>;

// The writes that a restarted container would continue with.
std::optional<Work> earlier_writes(const Store& store, const std::string& key);

// The writes of a deleted container. While this lives, no other command changes or mounts them.
struct IdleWork {
    Work work;
    Fd lock;
};
// Throws if the container exists again. Call it without the store's lock.
IdleWork lock_idle(const Store& store, const std::string& key);

// Finds the writes that `wanted` describes, or starts them on its `from`. The container's
// state folder must name their key already, so that other commands see that they are in use.
// `wanted.volumes` needs only the paths, and those of the snapshot are added. If `wanted.parent`
// is set, it stands for `from`. Without `base.rootfs`, only the volumes are ready to be mounted.
Attached attach(const Store& store, Work wanted, const Base& base, const FindSource& find_source);
// Makes what attach() recorded for Attached::upper survive a power cut. It must precede any write
// that is to be kept.
void flush_record(const std::string& upper);

// Drops a container's writes, and puts it on that snapshot.
void roll_back(const Store& store, Work work, const std::string& name_or_id);

void discard_work(const Store& store, const std::string& key);
// Keeps provisional writes after all.
void keep_work(const Store& store, const Work& work);

// The snapshot layers that the writes lie on.
Chain chain_below(const Store& store, const Work& work);

}  // namespace stockade::snapshot
