#pragma once

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stockade::text {

inline constexpr std::string_view white_space = " \t\n\r\f\v";

// The pieces between separators, empty ones included. They point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);

// The non-empty runs between any of `separators`. They point into `text`.
std::vector<std::string_view> words(std::string_view text,
                                    std::string_view separators = white_space);

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::string upper(std::string_view text);

template <class Strings>
std::string join(const Strings& parts, std::string_view separator) {
    std::string joined;
    bool first = true;
    for (const auto& part : parts) {
        if (!first) joined += separator;
        joined += part;
        first = false;
    }
    return joined;
}

// The whole of `text` as a number in Integer's range, or nothing.
template <class Integer>
std::optional<Integer> to_integer(std::string_view text, int base = 10) {
    Integer value{};
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value, base);
    if (error != std::errc{} || stop != end) return std::nullopt;
    return value;
}

// The rest of the first line that starts with `label`, trimmed: for the tables of procfs.
std::optional<std::string_view> value_after(std::string_view lines, std::string_view label);

// `text` with control characters and broken UTF-8 as escapes: safe in a line or on a terminal.
std::string printable(std::string_view text);

// The candidate that `word` is most likely a misspelling of, if any is close.
std::optional<std::string_view> nearest(std::string_view word,
                                        std::span<const std::string_view> candidates);

// " (did you mean 'X'?)" for the nearest candidate, or an empty string.
std::string suggestion(std::string_view word, std::span<const std::string_view> candidates);

// Rows as lines of aligned columns. Cells are made printable.
std::string table(const std::vector<std::vector<std::string>>& rows);

// Pointers to `strings`, terminated by a null pointer, as execve takes them.
std::vector<char*> c_strings(const std::vector<std::string>& strings);

}  // namespace stockade::text
