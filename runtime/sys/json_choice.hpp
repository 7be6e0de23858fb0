#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string_view>

#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::json {

// The position of the node's string among `names`, or 0 for an absent node. `Enum` lists its values
// in the same order.
template <class Enum = size_t>
Enum read_choice(const Node& node, std::span<const std::string_view> names) {
    if (!node) return {};
    const auto found = std::ranges::find(names, node.view());
    if (found != names.end()) return static_cast<Enum>(found - names.begin());
    node.reject(fmt::format("'{}' is not one of {}{}", text::printable(node.view()),
                            text::join(names, ", "), text::suggestion(node.view(), names)));
    return {};
}

}  // namespace stockade::json
