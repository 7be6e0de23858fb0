#include "runtime/vm/ids.hpp"

#include <algorithm>

#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::vm {

std::vector<sys::IdRange> parse_id_map(std::string_view lines) {
    const auto words = text::words(lines);
    const auto number = [&](size_t at) {
        return text::to_integer<std::uint32_t>(words[at]).value();
    };
    std::vector<sys::IdRange> ranges;
    for (size_t at = 0; at + 2 < words.size(); at += 3) {
        ranges.push_back({number(at), number(at + 1), number(at + 2)});
    }
    return ranges;
}

sys::IdMaps own_id_maps() {
    return {parse_id_map(sys::read_file(FdRef::cwd(), "/proc/self/uid_map")),
            parse_id_map(sys::read_file(FdRef::cwd(), "/proc/self/gid_map"))};
}

bool has_unprivileged_id(const sys::IdMaps& maps) {
    const auto has_it = [](const sys::IdRange& range) {
        return range.inside <= unprivileged_id && unprivileged_id - range.inside < range.count;
    };
    return std::ranges::any_of(maps.uids, has_it) && std::ranges::any_of(maps.gids, has_it);
}

}  // namespace stockade::vm
