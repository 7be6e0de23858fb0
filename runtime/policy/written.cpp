#include "runtime/policy/written.hpp"

#include <algorithm>

#include "runtime/sys/byte_order_mark.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::policy {
namespace {

// Takes the standard and the URL alphabet, padded or not, and the line breaks of base64(1).
std::optional<std::string> decode_base64(std::string_view encoded) {
    constexpr std::string_view alphabet =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    constexpr unsigned digit_bits = 6;
    std::string bytes;
    unsigned pending = 0;
    unsigned count = 0;
    for (char c : encoded.substr(0, encoded.find_last_not_of("=\r\n") + 1)) {
        if (text::white_space.find(c) != std::string_view::npos) continue;
        if (c == '-') c = '+';
        if (c == '_') c = '/';
        const size_t digit = alphabet.find(c);
        if (digit == std::string_view::npos) return std::nullopt;
        pending = pending << digit_bits | static_cast<unsigned>(digit);
        count += digit_bits;
        if (count >= 8) {
            count -= 8;
            bytes += static_cast<char>(pending >> count);
        }
    }
    if (count == digit_bits) return std::nullopt;
    return bytes;
}

}  // namespace

void Written::reject(std::string_view word, std::string_view cause) const {
    constexpr size_t longest_quote = 200;
    throw Error("{}: '{}{}': {}", origin, text::printable(word.substr(0, longest_quote)),
                word.size() > longest_quote ? "..." : "", cause);
}

Written read_policy(std::string origin, std::string_view value) {
    Written written{.origin = std::move(origin)};
    if (value.size() > max_policy_size) {
        throw Error("{}: the value is longer than {} KiB", written.origin, max_policy_size >> 10);
    }
    // The value may come from a file, as in "$(cat policy.json)".
    value = text::trim(text::without_byte_order_mark(value));
    if (const auto encoded = after(value, "base64:")) {
        const auto decoded = decode_base64(*encoded);
        if (!decoded) throw Error("{}: what follows 'base64:' is not base64", written.origin);
        written.json = text::trim(text::without_byte_order_mark(*decoded));
        if (!written.json.starts_with('{')) {
            throw Error("{}: 'base64:' must be followed by an encoded JSON object", written.origin);
        }
    } else if (value.starts_with('{')) {
        written.json = value;
    } else {
        for (const std::string_view word : text::words(value, " \t\n\r\f\v,")) {
            if (word.find('\0') != std::string_view::npos) {
                written.reject(word, "holds a NUL character");
            }
            written.words.emplace_back(word);
        }
        if (written.words.empty()) throw Error("{}: the value is empty", written.origin);
    }
    return written;
}

std::optional<std::string_view> after(std::string_view word, std::string_view prefix) {
    if (!word.starts_with(prefix)) return std::nullopt;
    return word.substr(prefix.size());
}

bool is_name(std::string_view name) {
    constexpr size_t longest = 63;
    const auto plain = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9'); };
    return !name.empty() && name.size() <= longest && plain(name[0]) &&
           std::ranges::all_of(
               name, [&](char c) { return plain(c) || c == '.' || c == '_' || c == '-'; });
}

}  // namespace stockade::policy
