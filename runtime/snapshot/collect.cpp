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

// Holds a folder, unless it is gone or some command holds it.
Fd try_to_hold(const Store& store, const std::string& path) {
    Fd folder = sys::open_if_exists(store.folder(), path, O_RDONLY | O_NOFOLLOW);
    if (folder && ::flock(folder.get(), LOCK_EX | LOCK_NB) < 0) folder.reset();
    return folder;
}

void discard(const Store& store, const std::string& path) {
    bury(store, path, "tmp/" + sys::random_hex(16));
}

// A record that cannot be read stops it, since that record may be all that keeps a layer.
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
                     !try_to_hold(store, "work/" + key))) {
            keep(work->parent);
        } else {
            discard(store, "work/" + key);
            ++collected.containers;
        }
    }
    for (const std::string& name : store.list("names")) keep(store.find_name(name).value());
    const std::vector<std::string> layers = store.list("layers");
    for (const std::string& id : layers) {
        if (!used.contains(id) && !try_to_hold(store, "layers/" + id)) keep(id);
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
        const Fd held = [&] {
            const Store::Lock lock(store);
            return try_to_hold(store, "tmp/" + name);
        }();
        if (held) remove_files(store, "tmp/" + name);
    }
}

}  // namespace

void bury(const Store& store, const std::string& path, const std::string& grave) {
    try {
        move(store, path, grave);
    } catch (const SysError& error) {
        if (error.number() != ENOSPC && error.number() != EDQUOT) throw;
        // Even a rename may need room. Without its record, the rest is garbage to everybody.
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
