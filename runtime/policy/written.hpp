// The three ways to write a policy: words, a JSON object, or "base64:" and a JSON object.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stockade::policy {

inline constexpr size_t max_policy_size = size_t{64} << 10;

// A policy that its feature has yet to interpret. It has words or JSON, never both.
struct Written {
    std::string origin;  // Names it in messages, as in "annotation io.stockade.egress".
    std::vector<std::string> words;
    std::string json;  // Not yet parsed: give it to a json::Document, with `origin` as the source.

    bool is_json() const { return !json.empty(); }

    // Throws "ORIGIN: 'WORD': CAUSE".
    [[noreturn]] void reject(std::string_view word, std::string_view cause) const;
};

// Words are separated by white space or commas. An empty or oversized value is refused.
Written read_policy(std::string origin, std::string_view value);

// What follows `prefix`, if `word` starts with it.
std::optional<std::string_view> after(std::string_view word, std::string_view prefix);

// Whether `name` may name a profile, secret, snapshot or namespace, and so also a file.
bool is_name(std::string_view name);
inline constexpr std::string_view name_rule =
    "a name is 1 to 63 of a-z, 0-9, '.', '_' and '-', and starts with a letter or digit";

}  // namespace stockade::policy
