// The store's cache of snapshots that can be fetched again. Each entry is a symbolic link in
// cache/ whose target is a snapshot's id, and whose time is that of its last use.

#include "runtime/snapshot/store.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::snapshot {
namespace {

std::string entry_path(const std::string& key) {
    constexpr size_t max_length = 200;
    if (key.empty() || key.size() > max_length || key.starts_with('.') ||
        key.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") != std::string::npos) {
        throw Error("'{}' is not a key of the snapshot cache", key);
    }
    return "cache/" + key;
}

}  // namespace

void Store::cache(const std::string& key, const std::string& id) const {
    const std::string path = entry_path(key);
    const Lock lock(*this);
    sys::make_directory(folder_, "cache", 0700);
    sys::remove_file(folder_, path);
    sys::check(::symlinkat(id.c_str(), folder_.get(), path.c_str()), "create '{}'", path_of(path));
}

void Store::uncache(const std::string& key) const {
    const Lock lock(*this);
    sys::remove_tree(folder_, "cache/" + key);
}

std::optional<Chain> Store::find_cached(const std::string& key) const {
    const std::string path = entry_path(key);
    const Lock lock(*this);
    if (!sys::status_at(folder_, path)) return std::nullopt;
    try {
        Chain found = chain(sys::read_link(folder_, path));
        ::utimensat(folder_.get(), path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
        return found;
    } catch (const Error& error) {
        // The caller fetches it again.
        log::debug("{}", error.what());
        return std::nullopt;
    }
}

std::vector<CacheEntry> Store::cache_entries() const {
    const Lock lock(*this);
    std::vector<CacheEntry> entries;
    if (!sys::status_at(folder_, "cache")) return entries;
    for (const std::string& key : list("cache")) {
        const auto status = sys::status_at(folder_, "cache/" + key);
        if (!status || !S_ISLNK(status->st_mode)) continue;
        const std::string id = sys::read_link(folder_, "cache/" + key);
        entries.push_back({key, is_layer_id(id) ? id : "", status->st_mtim});
    }
    return entries;
}

}  // namespace stockade::snapshot
