#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stockade::sys {

struct MountInfo {
    std::string mount_point;
    std::string type;
    std::string super_options;
};

// The kernel writes a space, tab, newline or backslash as a backslash and three octal digits.
std::string unescape_mount_field(std::string_view field);

// Parses /proc/PID/mountinfo. Throws on a malformed line.
std::vector<MountInfo> parse_mount_table(std::string_view lines);

// The caller's mounts. It takes milliseconds on a host with many containers.
std::vector<MountInfo> read_mount_table();

}  // namespace stockade::sys
