// Records of the store that cannot be read. Each affects only the snapshot or container that it
// describes, because the little that collect() needs of it is also kept in a symbolic link.
#pragma once

#include <functional>

#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

// The link "backup" beside a meta.json.
struct Backup {
    std::string parent;
    std::string owner;  // A snapshot layer's first name, or the state folder of a container.

    // Nothing for a folder that an earlier release made. `folder` is relative to the store.
    static std::optional<Backup> read(const Store& store, const std::string& folder);
    void write(const Store& store, const std::string& folder) const;
};

// The backup of the writes `key`, if their container exists now.
std::optional<Backup> backup_in_use(const Store& store, const std::string& key);

// Runs `read` and returns true. If it fails, warns and returns false.
bool skip_if_damaged(const Store& store, const std::function<void()>& read);
// The end of such a warning.
std::string damage_advice(const Store& store);

// Removes the names of snapshots that cannot be read, and the writes whose record cannot be read
// unless their container exists. Returns their paths. What a later release wrote stays.
std::vector<std::string> remove_damaged(const Store& store);

}  // namespace stockade::snapshot
