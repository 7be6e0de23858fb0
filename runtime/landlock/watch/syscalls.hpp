// The system calls that the watcher sees, and the seccomp filter that shows them to it.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <utility>

#include "runtime/seccomp/filter.hpp"
#include "runtime/sys/landlock.hpp"

namespace stockade::landlock {

inline constexpr std::string_view watch_filter_name = "landlock-watch";

struct WatchedCall {
    enum class Action {
        open,
        open_how,
        creat,
        truncate,
        execute,
        mkdir,
        mknod,
        symlink,
        unlink,
        rmdir,
        rename,
        link,
        mount,
        exit,
        bind,
        connect,
        send_to,
        send_message,
        send_messages,
    };
    static constexpr int none = -1;

    char name[12];  // Not a pointer, which every start of the program would have to relocate.
    Action action;
    // The positions of its arguments.
    int dir = none;
    int path = none;
    int flags = none;
    int second_dir = none;  // Of the new name, for a rename or a link.
    int second_path = none;
};

// By seccomp_data's `arch` and `nr`, for 64-bit and 32-bit programs.
using WatchedCalls = std::map<std::pair<std::uint32_t, std::uint32_t>, const WatchedCall*>;
WatchedCalls watched_calls();

// Stops each call that may need one of `rights` until the watcher lets it continue.
seccomp::Filter watch_filter(const sys::landlock::Rights& rights, int kernel_abi);

// A process can have only one seccomp listener. This tells whether we have inherited one, as inside
// a container whose manager answers system calls.
bool has_inherited_listener();

}  // namespace stockade::landlock
