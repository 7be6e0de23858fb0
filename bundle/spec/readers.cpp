#include "bundle/spec/readers.hpp"

#include <fmt/core.h>

#include "runtime/sys/text.hpp"

namespace stockade::bundle {

void reject_word(const json::Node& node, std::string_view word,
                 std::span<const std::string_view> known) {
    std::string hint = text::suggestion(word, known);
    if (hint.empty()) hint = fmt::format(" (expected one of {})", text::join(known, ", "));
    node.reject(fmt::format("unknown value '{}'{}", word, hint));
}

std::uint32_t read_id(const json::Node& node) {
    return node.integer<std::uint32_t>(0, UINT32_MAX - 1);
}

jail::BitSet read_number_list(const json::Node& node) {
    constexpr unsigned highest = 8191;  // No kernel can be built for more CPUs.
    jail::BitSet bits;
    for (const std::string_view part : text::split(node.view(), ',')) {
        if (text::trim(part).empty()) continue;
        const auto ends = text::split(part, '-');
        const auto first = text::to_integer<unsigned>(text::trim(ends.front()));
        const auto last = text::to_integer<unsigned>(text::trim(ends.back()));
        if (ends.size() > 2 || !first || !last || *first > *last || *last > highest) {
            node.reject(fmt::format("'{}' is not a number or a rising range from 0 to {}",
                                    text::trim(part), highest));
            return {};
        }
        if (bits.size() <= *last / 64) bits.resize(*last / 64 + 1);
        for (unsigned word = *first / 64; word <= *last / 64; ++word) {
            const unsigned low = word == *first / 64 ? *first % 64 : 0;
            const unsigned high = word == *last / 64 ? *last % 64 : 63;
            bits[word] |= (UINT64_MAX << low) & (UINT64_MAX >> (63 - high));
        }
    }
    return bits;
}

StringMap read_string_map(const json::Node& node) {
    StringMap map;
    for (const json::Node& member : node.members()) map.emplace_back(member.key(), member.string());
    return map;
}

}  // namespace stockade::bundle
