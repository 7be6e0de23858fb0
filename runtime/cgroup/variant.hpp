// D-Bus values, and GVariant's text format in which annotations give them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stockade::cgroup::systemd {

// A value as busctl takes it: a word for each basic value, and its length before each array.
struct Variant {
    std::string signature;
    std::vector<std::string> words;

    bool operator==(const Variant&) const = default;
};

// Reads the forms that unit properties take: true, 'text', 5, 0.5, uint64 5, @as [], arrays and
// tuples. Throws for anything else.
Variant parse_variant(std::string_view text);

// The length of the one complete type that starts `signature`. Throws if none does.
size_t first_type_length(std::string_view signature);

}  // namespace stockade::cgroup::systemd
