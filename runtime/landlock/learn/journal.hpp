// What a container in learn mode has used: a file of JSON lines that outlives the container.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sys/fd.hpp"

namespace stockade::landlock {

struct Use {
    enum class Kind {
        read,
        write,
        execute,
        list,
        change,          // An entry of this directory was made, removed or renamed.
        create,          // This path was made, so it will not be there when a policy is applied.
        contents,        // Not an access: counts a directory's entries, to judge a rule on it.
        move,            // This file was renamed or linked into the directory `to`,
        move_directory,  // or this directory.
        device,          // A device node was made in this directory.
        connect,
        bind,
        udp,
        udp_bind,
        mount,     // A filesystem was mounted or unmounted.
        overflow,  // The journal is full, and later uses are missing.
        gap,       // The watcher failed, and later uses are missing.
    };

    Kind kind = Kind::read;
    std::string path;  // Canonical.
    std::uint16_t port = 0;
    unsigned files = 0;
    unsigned directories = 0;
    std::string to;

    auto operator<=>(const Use&) const = default;
};

struct Journal {
    int kernel_abi = 0;
    std::vector<Use> uses;
};

std::string journal_path(const std::string& log_dir, const std::string& id);

// Starts an empty journal, replacing any that an earlier container with the same id left.
void begin_journal(const std::string& path, int kernel_abi);
Fd open_journal_to_append(const std::string& path);
std::string journal_header(int kernel_abi);
std::string journal_line(const Use& use);

// `source` names the journal in errors.
Journal decode_journal(std::string_view content, const std::string& source);

// `id` may be a prefix that matches only one container's id.
Journal read_journal(const std::string& log_dir, const std::string& id);

}  // namespace stockade::landlock
