#include "runtime/landlock/watch/attempt.hpp"

#include <sys/stat.h>

namespace stockade::landlock {

namespace ll = sys::landlock;

ll::Access right_to_make(mode_t mode) {
    switch (mode & S_IFMT) {
        case S_IFDIR:
            return ll::make_dir;
        case S_IFLNK:
            return ll::make_sym;
        case S_IFCHR:
            return ll::make_char;
        case S_IFBLK:
            return ll::make_block;
        case S_IFIFO:
            return ll::make_fifo;
        case S_IFSOCK:
            return ll::make_sock;
        default:
            return ll::make_reg;
    }
}

ll::Access right_to_remove(mode_t mode) {
    return S_ISDIR(mode) ? ll::remove_dir : ll::remove_file;
}

}  // namespace stockade::landlock
