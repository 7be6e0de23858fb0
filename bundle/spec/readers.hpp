// What the decoders of this folder share.
#pragma once

#include <iterator>
#include <span>
#include <string_view>
#include <vector>

#include "bundle/spec/spec.hpp"
#include "runtime/sys/json_reader.hpp"

namespace stockade::bundle {

void reject_word(const json::Node& node, std::string_view word,
                 std::span<const std::string_view> known);

// The value that a table of {name, value} entries gives to the node's string.
// Zero if the node is absent or rejected.
template <class Table>
auto read_word(const json::Node& node, const Table& table) {
    using Value = decltype(std::begin(table)->value);
    const std::string_view word = node.view();
    if (node.kind() != json::Kind::string) return Value{};
    for (const auto& entry : table) {
        if (entry.name == word) return entry.value;
    }
    std::vector<std::string_view> known;
    known.reserve(std::size(table));
    for (const auto& entry : table) known.push_back(entry.name);
    reject_word(node, word, known);
    return Value{};
}

// The values of an array of words, or-ed together.
template <class Table>
auto read_flags(const json::Node& node, const Table& table) {
    decltype(std::begin(table)->value) flags{};
    for (const json::Node& element : node.elements()) flags |= read_word(element, table);
    return flags;
}

// A user or group. The highest number is refused: system calls take it for "leave unchanged".
std::uint32_t read_id(const json::Node& node);
// A list of CPUs or memory nodes, such as "0-3,7".
jail::BitSet read_number_list(const json::Node& node);
StringMap read_string_map(const json::Node& node);

std::optional<seccomp::Profile> read_seccomp(const json::Node& node);
cgroup::IntelRdt read_intel_rdt(const json::Node& node);

}  // namespace stockade::bundle
