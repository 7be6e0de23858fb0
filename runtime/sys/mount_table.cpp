#include "runtime/sys/mount_table.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::sys {

std::string unescape_mount_field(std::string_view field) {
    std::string plain;
    for (size_t at = 0; at < field.size(); ++at) {
        const auto code = field[at] == '\\' && at + 3 < field.size()
                              ? text::to_integer<unsigned char>(field.substr(at + 1, 3), 8)
                              : std::nullopt;
        plain += code ? static_cast<char>(*code) : field[at];
        if (code) at += 3;
    }
    return plain;
}

std::vector<MountInfo> parse_mount_table(std::string_view lines) {
    // ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS
    constexpr size_t fixed_fields = 6;
    std::vector<MountInfo> mounts;
    for (const std::string_view line : text::words(lines, "\n")) {
        const auto fields = text::split(line, ' ');
        const auto tags = fields.begin() + static_cast<long>(std::min(fields.size(), fixed_fields));
        const auto dash = std::find(tags, fields.end(), "-");
        if (fields.end() - dash < 4) throw Error("mountinfo: cannot read the line '{}'", line);
        mounts.push_back(
            {unescape_mount_field(fields[4]), unescape_mount_field(dash[1]), std::string(dash[3])});
    }
    return mounts;
}

std::vector<MountInfo> read_mount_table() {
    constexpr size_t limit = size_t{256} << 20;
    return parse_mount_table(read_file(FdRef::cwd(), "/proc/self/mountinfo", limit));
}

}  // namespace stockade::sys
