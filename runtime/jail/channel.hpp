#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::jail {

struct Message {
    enum class Kind : std::int32_t {
        go,  // The supervisor's reply to every request, perhaps with a descriptor.

        // Requests, after which the child waits.
        need_maps,        // Write the child's id maps.
        need_source,      // Open the path `text`, which the child may not access.
        need_id_mapping,  // Map the ids of the attached tree, for mount number `value`.
        need_overlay,     // Make the root's overlay.
        need_volume,      // Make the overlay of mount number `value`.
        need_masks,       // Send a file of more paths to mask, separated by NULs.
        listener,         // Take the listener of filter `text`: attached, or descriptor `value`.
        mounted,          // Set the limits, and run the hooks.
        confined,         // Every layer is applied.

        // Notifications, which get no reply.
        forked,    // The jailed process has PID `value`.
        terminal,  // The master is attached.
        status,    // The child's procfs status file is attached.
        pinned,    // The record of its Landlock rules is attached.
        skipped,   // `text` is the layer's name, a newline and the reason.
        log,       // `value` is the level.
        failed,
    };

    Kind kind = Kind::go;
    int value = 0;
    std::string text;
    Fd attached;
};

// One end of the link between the supervisor and a child.
class Channel {
public:
    Channel() = default;
    explicit Channel(Fd socket) : socket_(std::move(socket)) {}

    explicit operator bool() const { return static_cast<bool>(socket_); }
    FdRef fd() const { return socket_; }

    // For the child. Without a descriptor these use only write and read, and allocate nothing,
    // so that they work under nearly any seccomp filter. Overlong text is truncated.
    void send(Message::Kind kind, int value = 0, std::string_view text = {},
              FdRef attached = {}) const;
    void await_go() const;

    // For the supervisor. A child that has died is noticed by the next receive().
    void send_go(FdRef attached = {}) const;

    // Returns nothing once the other end is closed.
    std::optional<Message> receive() const;

private:
    Fd socket_;
};

}  // namespace stockade::jail
