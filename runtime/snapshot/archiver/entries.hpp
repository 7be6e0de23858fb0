// What an entry of an untrusted archive says, and what we leave out of it.
#pragma once

#include <archive_entry.h>

#include <map>

#include "runtime/snapshot/attributes.hpp"
#include "runtime/snapshot/owners.hpp"

namespace stockade::snapshot {

// The components of a path below the archive's root.
using Path = std::vector<std::string>;

// Throws if it leads out of the root.
Path split_path(const char* written);

// Counts what is harmless to leave out, so that there is one warning for each kind.
class Omissions {
public:
    void add(const std::string& kind, std::string_view example);
    void warn() const;

private:
    struct Seen {
        size_t count = 0;
        std::string example;
    };
    std::map<std::string, Seen> kinds_;
};

Attributes attributes_of(archive_entry* entry, const IdTranslator& ids, Omissions& omissions);

}  // namespace stockade::snapshot
