#include "runtime/snapshot/collect.hpp"

#include <sys/file.h>

#include <ctime>
#include <set>

#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::snapshot {
namespace {

constexpr const char* stamp_file = "collected";
constexpr int brief_interval_seconds = 60;
constexpr int brief_ms = 200;

// Locks a folder. Empty if it is gone or another command holds its lock.
Fd try_lock(const Store& store, const std::string& path) {
    Fd folder = sys::open_if_exists(store.folder(), path, O_RDONLY | O_NOFOLLOW);
    if (folder && ::flock(folder.get(), LOCK_EX | LOCK_NB) < 0) folder.reset();
    return folder;
}

void discard(const Store& store, const std::string& path) {
    move_to_trash(store, path, "tmp/" + sys::random_hex(16));
}

// A record that cannot be read is an error, since it may be the only user of a snapshot layer.
Collected discard_unused(const Store& store) {
    const Store::Lock lock(store);
    Collected collected;
    std::set<std::string> used;
    const auto keep = [&](std::string id) {
        while (!id.empty() && used.insert(id).second) id = store.layer(id).parent;
    };
    for (const std::string& key : store.list("work")) {
        const auto work = store.find_work(key);
        if (work && (work->is_held() || !(work->ephemeral || work->anchor.is_gone()) ||
                     !try_lock(store, "work/" + key))) {
            keep(work->parent);
        } else {
            discard(store, "work/" + key);
            ++collected.containers;
        }
    }
    for (const std::string& name : store.list("names")) keep(store.find_name(name).value());
    const std::vector<std::string> layers = store.list("layers");
    for (const std::string& id : layers) {
        if (!used.contains(id) && !try_lock(store, "layers/" + id)) keep(id);
    }
    for (const std::string& id : layers) {
        if (used.contains(id)) continue;
        discard(store, "layers/" + id);
        ++collected.layers;
    }
    for (const std::string& name : store.list(".")) {
        if (name.starts_with(".draft-")) sys::remove_file(store.folder(), name);
    }
    return collected;
}

void empty_tmp(const Store& store, std::int64_t deadline_ms) {
    for (const std::string& name : store.list("tmp")) {
        if (sys::monotonic_ms() > deadline_ms) return;
        const Fd locked = [&] {
            const Store::Lock lock(store);
            return try_lock(store, "tmp/" + name);
        }();
        if (locked) remove_files(store, "tmp/" + name);
    }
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

Collected collect(const Store& store) {
    const Collected collected = discard_unused(store);
    empty_tmp(store, INT64_MAX);
    return collected;
}

void collect_briefly(const Store& store) {
    const auto stamp = sys::status_at(store.folder(), stamp_file);
    if (stamp && std::abs(std::time(nullptr) - stamp->st_mtime) < brief_interval_seconds) return;
    sys::open_at(store.folder(), stamp_file, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    const std::int64_t deadline_ms = sys::monotonic_ms() + brief_ms;
    discard_unused(store);
    empty_tmp(store, deadline_ms);
}

}  // namespace stockade::snapshot
