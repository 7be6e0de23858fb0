// What the runtime asks of stockade-snapshot, the companion that has libarchive and libcurl.
#pragma once

#include <string>

#include "runtime/registry/settings.hpp"
#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

// Each command reads only the members that concern it.
struct ArchiverRequest {
    static ArchiverRequest decode(std::string_view text);
    std::string encode() const;

    StoreOptions store;
    std::string name;  // Of the snapshot that is read or made.
    Owners owners;     // Of a snapshot that is made.
    std::string file;
    std::string since;
    std::string parent;
    std::string reference;
    std::string base;
    registry::Access access;
};

// Replaces this process by the companion. `command` is export, import, push or pull.
[[noreturn]] void become_archiver(const char* command, const ArchiverRequest& request);

// Has the companion pull a reference into the store's cache, without a name.
Chain pull_to_cache(const Store& store, const std::string& reference, const Owners& owners,
                    const registry::Access& access);

}  // namespace stockade::snapshot
