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
        change,    // An entry of this directory was made, removed or renamed.
        create,    // This path was made, so it will not be there when a policy is applied.
        contents,  // Not an access: counts a directory's entries, to judge a rule on it.
        connect,
        bind,
        udp,
        udp_bind,
        overflow,  // The journal is full, and later uses are missing.
    };

    Kind kind = Kind::read;
    std::string path;  // Canonical.
    std::uint16_t port = 0;
    unsigned files = 0;
    unsigned directories = 0;

    auto operator<=>(const Use&) const = default;
};

struct Journal {
    int kernel_abi = 0;
    std::vector<Use> uses;
};

// Where a container's journal is, and how large it may grow.
struct JournalFile {
    std::string path;
    std::uint64_t max_bytes = 0;
};

std::string journal_path(const std::string& log_dir, const std::string& id);

// Starts an empty journal, replacing any that an earlier container with the same id left.
void begin_journal(const std::string& path, int kernel_abi);
Fd open_journal_to_append(const std::string& path);
std::string journal_line(const Use& use);

// `id` may be a prefix that matches only one container's id.
Journal read_journal(const std::string& log_dir, const std::string& id);

}  // namespace stockade::landlock
