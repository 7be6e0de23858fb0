// The parsed form of a JSON text. Decoders read it through json::Node.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stockade::json {

inline constexpr size_t max_depth = 64;
inline constexpr size_t max_values = 500'000;

enum class Kind : std::uint8_t { null, boolean, number, string, array, object };

// `any_bytes` is for the files that we write, whose paths need not be UTF-8.
enum class Encoding { utf8, any_bytes };

// The values are stored in document order, so a value's descendants are those up to its `end`.
struct Tree {
    struct Slice {
        std::uint32_t offset = 0;
        std::uint32_t size = 0;
    };
    struct Value {
        Slice key;
        Slice text;  // A string's content, or a number or boolean as it was written.
        std::uint32_t parent = 0;
        std::uint32_t end = 0;
        Kind kind = Kind::null;
    };

    std::string_view view(Slice slice) const { return {bytes.data() + slice.offset, slice.size}; }

    std::vector<Value> values;
    std::string bytes;
};

// Throws "SOURCE: line L, column C: CAUSE".
Tree parse_tree(std::string_view text, std::string_view source, Encoding encoding);

}  // namespace stockade::json
