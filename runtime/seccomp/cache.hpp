// Compiled profiles on disk. A cache is never a reason to fail: what cannot be read is rebuilt.
#pragma once

#include <optional>
#include <string>

#include "runtime/seccomp/compile.hpp"

namespace stockade::seccomp {

inline constexpr size_t max_cache_entries = 32;
inline constexpr size_t max_cache_entry_size = size_t{256} << 10;

// The cache file of one profile. It contains the program and the unknown system call names.
class CacheEntry {
public:
    CacheEntry(std::string dir, const Profile& profile);

    std::optional<Compiled> load() const;
    // Makes room by removing the oldest entries.
    void store(const Compiled& compiled) const;

private:
    std::string dir_;
    std::string key_;  // All that the program depends on. The file contains all of it.
    std::string path_;
};

}  // namespace stockade::seccomp
