// One thing that a system call is about to do, and that Landlock checks.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "runtime/sys/landlock.hpp"

namespace stockade::landlock {

// A name in the container, and what is there now.
struct Place {
    std::string path;          // Canonical, except below /proc.
    mode_t mode = 0;           // 0 if there is no such file. Its directory always exists.
    std::uint64_t mount = 0;   // The id of the mount that its directory is on.
    bool is_unlinked = false;  // The file is open, but `path` no longer leads to it.
    std::string procfs;        // For a file of procfs, where that is mounted.
};

struct Attempt {
    enum class Kind {
        use,     // Needs `access` on the file at `place`.
        make,    // Needs `access` on the directory of `place`,
        remove,  // and so does this.
        link,    // These three go from `place` to `destination`, on one mount.
        rename,
        exchange,
        port,      // Needs `access` on `port`.
        autobind,  // Binds the UDP socket `descriptor` to a free port, unless it is bound.
        mount,     // No file rule allows this.
    };

    Kind kind = Kind::use;
    sys::landlock::Access access = 0;
    Place place;
    Place destination;
    std::uint16_t port = 0;
    int descriptor = -1;
};

// The rights to make and to remove a file of that type.
sys::landlock::Access right_to_make(mode_t mode);
sys::landlock::Access right_to_remove(mode_t mode);

}  // namespace stockade::landlock
