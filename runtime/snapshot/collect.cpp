#include "runtime/snapshot/collect.hpp"

#include <dirent.h>
#include <sys/file.h>

#include <cstdio>
#include <ctime>
#include <limits>
#include <memory>

#include "runtime/snapshot/access.hpp"
#include "runtime/snapshot/damage.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::snapshot {
namespace {

constexpr const char* stamp_file = "collected";
constexpr int brief_interval_seconds = 60;
constexpr int brief_ms = 100;
constexpr int cache_lifetime_seconds = 7 * 24 * 3600;

// Locks a folder. Empty if it is gone or another command holds its lock.
Fd try_lock(const Store& store, const std::string& path) {
    Fd folder = sys::open_if_exists(store.folder(), path, O_RDONLY | O_NOFOLLOW);
    if (folder && ::flock(folder.get(), LOCK_EX | LOCK_NB) < 0) folder.reset();
    return folder;
}

void discard(const Store& store, const std::string& path) {
    move_to_trash(store, path, "tmp/" + sys::random_hex(16));
}

// Finds what is in use. Where a record cannot be read and has no backup, any snapshot layer may be.
class Usage {
public:
    explicit Usage(const Store& store) : store_(store), all_layers_(store.list("layers")) {
        for (const std::string& key : store.list("work")) {
            read_or_recover("work/" + key, [&] { add_work(key); });
        }
        for (const std::string& name : store.list("names")) add_name(name);
        for (const std::string& id : all_layers_) {
            if (!layers.contains(id) && !try_lock(store, "layers/" + id)) keep(id);
        }
    }

    // With its ancestors.
    void keep(std::string id) {
        while (!id.empty() && layers.insert(id).second) {
            const std::string child = std::exchange(id, {});
            if (!sys::status_at(store_.folder(), "layers/" + child)) return;
            read_or_recover("layers/" + child, [&] { id = store_.layer(child).parent; });
        }
    }

    std::set<std::string> layers;
    std::vector<std::string> unused_writes;

private:
    template <class Read>
    void read_or_recover(const std::string& folder, const Read& read) {
        try {
            read();
            return;
        } catch (const NewerFormat&) {
            log::debug("'{}' is of a later release", folder);
        } catch (const Error&) {
            if (const auto backup = Backup::read(store_, folder)) return keep(backup->parent);
        }
        layers.insert(all_layers_.begin(), all_layers_.end());
    }

    void add_work(const std::string& key) {
        const auto work = store_.find_work(key);
        if (work &&
            (work->is_in_use() || work->outlives_container() || !try_lock(store_, "work/" + key))) {
            keep(work->parent);
        } else if (const auto backup = work ? std::nullopt : backup_in_use(store_, key)) {
            keep(backup->parent);
        } else {
            unused_writes.push_back(key);
        }
    }

    void add_name(const std::string& name) {
        try {
            keep(store_.find_name(name).value_or(""));
        } catch (const Error&) {
            for (const std::string& id : all_layers_) {
                const auto backup = Backup::read(store_, "layers/" + id);
                if (!backup || backup->owner == name) keep(id);
            }
        }
    }

    const Store& store_;
    std::vector<std::string> all_layers_;
};

// Drops the cache's entries that were last used before `time`, unless their snapshot is in use.
void expire_cache(const Store& store, std::time_t time) {
    const Store::Lock lock(store);
    const std::vector<CacheEntry> entries = store.cache_entries();
    if (entries.empty()) return;
    const std::set<std::string> used = layers_in_use(store);
    for (const CacheEntry& entry : entries) {
        if (entry.used.tv_sec < time && !used.contains(entry.id)) store.uncache(entry.key);
    }
}

// Returns false if it ran out of time. So that the stack stays small, a directory that lies too
// deep is moved to `trash`, where a later pass finds it.
bool remove_until(FdRef parent, const char* name, FdRef trash, std::int64_t deadline_ms,
                  int depth = 0) {
    constexpr int max_depth = 64;
    if (sys::monotonic_ms() > deadline_ms) return false;
    if (::unlinkat(parent.get(), name, 0) == 0 || errno == ENOENT) return true;
    if (errno != EISDIR) throw SysError(errno, "remove '{}'", name);
    if (depth == max_depth) {
        sys::check(::renameat(parent.get(), name, trash.get(), sys::random_hex(16).c_str()),
                   "move '{}'", name);
        return true;
    }
    const Fd dir = sys::open_beneath(parent, name, O_RDONLY | O_DIRECTORY, sys::Follow::nothing);
    // A directory may have too many entries to list them all in time.
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(sys::descriptor_path(dir).c_str()),
                                                      ::closedir);
    if (!listing) throw SysError(errno, "list '{}'", name);
    while (const dirent* entry = ::readdir(listing.get())) {
        const std::string_view child = entry->d_name;
        if (child == "." || child == "..") continue;
        if (!remove_until(dir, entry->d_name, trash, deadline_ms, depth + 1)) return false;
    }
    sys::check(::unlinkat(parent.get(), name, AT_REMOVEDIR), "remove '{}'", name);
    return true;
}

void remove_briefly(const Store& store, const std::string& name, std::int64_t deadline_ms) {
    const Fd trash = sys::open_directory(store.folder(), "tmp");
    with_file_access([&] { remove_until(trash, name.c_str(), trash, deadline_ms); });
}

}  // namespace

void move_to_trash(const Store& store, const std::string& path, const std::string& trash) {
    try {
        move(store, path, trash);
    } catch (const SysError& error) {
        if (error.number() != ENOSPC && error.number() != EDQUOT) throw;
        // A rename can fail on a full disk. Remove the record first, so that no command uses the
        // half-removed folder.
        sys::remove_file(store.folder(), path + "/meta.json");
        remove_files(store, path);
    }
}

std::set<std::string> layers_in_use(const Store& store) {
    return Usage(store).layers;
}

Collected discard_unused(const Store& store) {
    const Store::Lock lock(store);
    Usage usage(store);
    for (const CacheEntry& entry : store.cache_entries()) usage.keep(entry.id);
    Collected collected{.containers = usage.unused_writes.size()};
    for (const std::string& key : usage.unused_writes) discard(store, "work/" + key);
    for (const std::string& id : store.list("layers")) {
        if (usage.layers.contains(id)) continue;
        discard(store, "layers/" + id);
        ++collected.layers;
    }
    for (const std::string& name : store.list(".")) {
        if (name.starts_with(".draft-")) sys::remove_file(store.folder(), name);
    }
    return collected;
}

bool empty_trash(const Store& store, Effort effort) {
    const std::int64_t deadline_ms = sys::monotonic_ms() + brief_ms;
    for (const std::string& name : store.list("tmp")) {
        const Fd locked = [&] {
            const Store::Lock lock(store);
            return try_lock(store, "tmp/" + name);
        }();
        if (!locked) continue;
        if (effort == Effort::full) {
            remove_files(store, "tmp/" + name);
            continue;
        }
        remove_briefly(store, name, deadline_ms);
        if (sys::monotonic_ms() > deadline_ms) return false;
    }
    return true;
}

Collected collect(const Store& store) {
    expire_cache(store, std::numeric_limits<std::time_t>::max());
    const Collected collected = discard_unused(store);
    empty_trash(store, Effort::full);
    return collected;
}

void collect_briefly(const Store& store) {
    const std::time_t now = std::time(nullptr);
    const auto stamp = sys::status_at(store.folder(), stamp_file);
    if (stamp && std::abs(now - stamp->st_mtime) < brief_interval_seconds) return;
    sys::open_at(store.folder(), stamp_file, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    expire_cache(store, now - cache_lifetime_seconds);
    discard_unused(store);
    if (!empty_trash(store, Effort::brief)) sys::remove_file(store.folder(), stamp_file);
}

}  // namespace stockade::snapshot
