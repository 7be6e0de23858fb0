#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/sys/json_tree.hpp"

namespace stockade::json {

class Document;

// A value in a Document, which may be absent; null counts as absent. Whatever is wrong is
// reported as "SOURCE: PATH: CAUSE". Reading an absent node gives an empty or zero value.
class Node {
public:
    explicit operator bool() const { return kind() != Kind::null; }
    Kind kind() const;

    // A member of this object, whatever its letter case. `key` must outlive the node.
    Node operator[](std::string_view key) const;
    Node required(std::string_view key) const;

    // The members of an object whose keys are data, and the elements of an array.
    std::vector<Node> members() const;
    std::vector<Node> elements() const;
    std::string key() const;

    // These reject a NUL, since most strings become C strings. raw_string() allows it.
    std::string string() const { return std::string(view()); }
    std::string_view view() const;
    std::string_view raw_string() const;
    bool boolean() const;

    // 1000.0 and 1e3 are integers too.
    template <std::integral Integer>
    Integer integer(Integer min = std::numeric_limits<Integer>::min(),
                    Integer max = std::numeric_limits<Integer>::max()) const {
        return static_cast<Integer>(integer_bits(static_cast<std::int64_t>(min), max));
    }

    // std::string, bool or an integer type.
    template <class Value>
    Value as() const {
        if constexpr (std::same_as<Value, std::string>) {
            return string();
        } else if constexpr (std::same_as<Value, bool>) {
            return boolean();
        } else {
            return integer<Value>();
        }
    }
    template <class Value>
    std::optional<Value> optional() const {
        return *this ? std::optional<Value>(as<Value>()) : std::nullopt;
    }

    // The result of `decode` for each element of an array.
    template <class Decode>
    auto list(const Decode& decode) const {
        std::vector<decltype(decode(*this))> values;
        for (const Node& element : elements()) values.push_back(decode(element));
        return values;
    }
    std::vector<std::string> strings() const;

    // As in "process.rlimits[1].soft".
    std::string path() const;

    // Throws, unless the document collects its problems.
    void reject(std::string_view cause) const;
    // Rejects each member that is not in `known`: for our own formats, where a typo must not pass.
    void allow_only(std::span<const std::string_view> known) const;
    void allow_only(std::initializer_list<std::string_view> known) const {
        allow_only(std::span(known.begin(), known.size()));
    }

private:
    friend class Document;
    Node(const Document& document, std::uint32_t index, std::string_view missing_key = {})
        : document_(&document), index_(index), missing_key_(missing_key) {}

    const Tree::Value& value() const;
    bool is(Kind expected) const;
    std::vector<Node> children() const;
    std::uint64_t integer_bits(std::int64_t min, std::uint64_t max) const;

    const Document* document_;
    std::uint32_t index_;           // Of the nearest ancestor, if the node is missing.
    std::string_view missing_key_;  // Empty if the node exists.
};

// What a collecting Document found. Each entry is one "SOURCE: PATH: CAUSE" line.
struct Findings {
    std::vector<std::string> problems;
    std::vector<std::string> unknown_keys;
};

// A parsed JSON input. A byte-order mark is skipped, and a repeated key is refused.
class Document {
public:
    // `source` names the input in messages. With `collect`, a rejected value is noted and
    // decoding goes on; a syntax error always throws.
    Document(std::string_view text, std::string source, Encoding encoding = Encoding::utf8,
             bool collect = false);
    Document(const Document&) = delete;
    Document& operator=(const Document&) = delete;

    Node root() const { return {*this, 0}; }

    // After decoding: the problems, and the keys that no decoder asked for, with suggestions.
    Findings findings() const;

private:
    friend class Node;
    void reject_repeated_keys() const;

    std::string source_;
    Tree tree_;
    bool collect_;
    mutable std::vector<std::string> problems_;
    mutable std::vector<std::pair<std::uint32_t, std::string_view>> asked_;  // object, key
};

}  // namespace stockade::json
