#include "runtime/snapshot/quota.hpp"

#include <algorithm>
#include <tuple>

#include "runtime/sys/log.hpp"

namespace stockade::snapshot {
namespace {

// The caller holds the store's lock. A snapshot layer that cannot be read counts as empty.
template <class Ids>
std::uint64_t total_size(const Store& store, const Ids& ids) {
    std::uint64_t total = 0;
    for (const std::string& id : ids) {
        try {
            total += store.size_of(store.layer(id));
        } catch (const Error& error) {
            log::debug("{}", error.what());
        }
    }
    return total;
}

struct Evictable {
    const Store* store;
    CacheEntry entry;
};

std::vector<Evictable> oldest_first(const std::vector<Store>& stores) {
    std::vector<Evictable> found;
    for (const Store& store : stores) {
        const Store::Lock lock(store);
        const std::set<std::string> used = layers_in_use(store);
        for (CacheEntry& entry : store.cache_entries()) {
            if (!used.contains(entry.id)) found.push_back({&store, std::move(entry)});
        }
    }
    std::ranges::sort(found, {}, [](const Evictable& each) {
        return std::tuple(each.entry.used.tv_sec, each.entry.used.tv_nsec);
    });
    return found;
}

}  // namespace

std::optional<std::uint64_t> find_room(const Store& store, Effort effort) {
    std::optional<std::uint64_t> room = store.options().max_bytes;
    if (!room) return room;
    for (const Store& each : store.all_namespaces()) {
        discard_unused(each);
        // The time limit of a brief effort would apply to each of many namespaces anew.
        if (effort == Effort::full) empty_trash(each, effort);
        const Store::Lock lock(each);
        *room -= std::min(*room, total_size(each, layers_in_use(each)));
    }
    return room;
}

void make_room(const Store& store, std::uint64_t size, Effort effort) {
    const auto limit = store.options().max_bytes;
    if (!limit) return;
    const std::vector<Store> stores = store.all_namespaces();
    for (const auto& [owner, entry] : oldest_first(stores)) {
        if (stored_bytes(store) + size <= *limit) return;
        owner->uncache(entry.key);
        discard_unused(*owner);
        if (effort == Effort::full) empty_trash(*owner, effort);
    }
}

std::uint64_t stored_bytes(const Store& store) {
    std::uint64_t total = 0;
    for (const Store& each : store.all_namespaces()) {
        const Store::Lock lock(each);
        total += total_size(each, each.list("layers"));
    }
    return total;
}

}  // namespace stockade::snapshot
