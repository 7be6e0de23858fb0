#include "runtime/cgroup/variant.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup::systemd {
namespace {

constexpr int max_depth = 16;

struct BasicType {
    std::string_view keyword;
    char code;
    std::int64_t min = 0;
    std::uint64_t max = 0;  // 0: not an integer.
};
constexpr BasicType basic_types[] = {
    {"boolean", 'b'},
    {"string", 's'},
    {"double", 'd'},
    {"byte", 'y', 0, UINT8_MAX},
    {"int16", 'n', INT16_MIN, INT16_MAX},
    {"uint16", 'q', 0, UINT16_MAX},
    {"int32", 'i', INT32_MIN, INT32_MAX},
    {"uint32", 'u', 0, UINT32_MAX},
    {"int64", 'x', INT64_MIN, INT64_MAX},
    {"uint64", 't', 0, UINT64_MAX},
};

const BasicType* basic_type(char code) {
    const auto* found = std::ranges::find(basic_types, code, &BasicType::code);
    return found == std::end(basic_types) ? nullptr : found;
}

// Converts a decimal, octal or hexadecimal integer to decimal, and checks its range.
std::string integer_word(std::string_view word, const BasicType& type) {
    const bool negative = word.starts_with('-');
    const std::string_view digits = word.substr(negative ? 1 : 0);
    const auto size =
        digits.starts_with("0x")
            ? text::to_integer<std::uint64_t>(digits.substr(2), 16)
            : text::to_integer<std::uint64_t>(digits, digits.starts_with('0') ? 8 : 10);
    if (!size || *size > (negative ? 0 - static_cast<std::uint64_t>(type.min) : type.max)) {
        throw Error("'{}' is not a valid {}", word, type.keyword);
    }
    return (negative && *size != 0 ? "-" : "") + std::to_string(*size);
}

class Parser {
public:
    explicit Parser(std::string_view text) : rest_(text) {}

    Variant whole() {
        std::string signature = value("", 0);
        if (!text::trim(rest_).empty()) throw Error("unexpected '{}'", text::trim(rest_));
        return {std::move(signature), std::move(words_)};
    }

private:
    bool take(char wanted) {
        rest_ = text::trim(rest_);
        if (!rest_.starts_with(wanted)) return false;
        rest_.remove_prefix(1);
        return true;
    }

    std::string_view take_until(std::string_view ends) {
        const std::string_view word = rest_.substr(0, rest_.find_first_of(ends));
        rest_.remove_prefix(word.size());
        return word;
    }

    // Reads a value, which must have the type `wanted` unless that is empty. Returns its type.
    std::string value(std::string_view wanted, int depth) {
        if (depth > max_depth) throw Error("nested too deeply");
        std::string type;
        if (take('@')) {
            const std::string_view stated = take_until(text::white_space);
            if (first_type_length(stated) != stated.size()) throw Error("'{}' is no type", stated);
            type = value(stated, depth + 1);
        } else if (take('[')) {
            type = array(wanted.starts_with('a') ? wanted.substr(1) : "", depth + 1);
        } else if (take('(')) {
            type = tuple(wanted.starts_with('(') ? wanted.substr(1) : "", depth + 1);
        } else if (rest_.starts_with('\'') || rest_.starts_with('"')) {
            type = quoted();
        } else {
            type = bare(wanted, depth + 1);
        }
        if (!wanted.empty() && type != wanted) {
            throw Error("a value of type '{}' where '{}' belongs", type, wanted);
        }
        return type;
    }

    std::string array(std::string_view wanted, int depth) {
        std::string element(wanted);
        const size_t length_at = words_.size();
        words_.emplace_back();
        size_t length = 0;
        for (; !take(']'); ++length) {
            if (length > 0 && !take(',')) throw Error("an array lacks ',' or ']'");
            element = value(element, depth);
        }
        if (element.empty()) throw Error("an empty array needs its type, as in '@as []'");
        words_[length_at] = std::to_string(length);
        return 'a' + element;
    }

    std::string tuple(std::string_view wanted, int depth) {
        std::string type = "(";
        for (;;) {
            const bool is_known = !wanted.empty() && !wanted.starts_with(')');
            const size_t length = is_known ? first_type_length(wanted) : 0;
            type += value(wanted.substr(0, length), depth);
            wanted.remove_prefix(length);
            const bool has_comma = take(',');
            if (take(')')) return type + ')';
            if (!has_comma) throw Error("a tuple lacks ',' or ')'");
        }
    }

    std::string quoted() {
        constexpr std::string_view escapes = "abfnrtv\\'\"";
        constexpr std::string_view meanings = "\a\b\f\n\r\t\v\\'\"";
        std::string& content = words_.emplace_back();
        for (size_t at = 1; at < rest_.size(); ++at) {
            if (rest_[at] == rest_[0]) {
                rest_.remove_prefix(at + 1);
                return "s";
            }
            if (rest_[at] != '\\' || at + 1 == rest_.size()) {
                content += rest_[at];
                continue;
            }
            const size_t escape = escapes.find(rest_[++at]);
            if (escape == std::string_view::npos) throw Error("unknown escape '\\{}'", rest_[at]);
            content += meanings[escape];
        }
        throw Error("a string lacks its closing quote");
    }

    // Reads a boolean, a number, or the name of a type followed by a value.
    std::string bare(std::string_view wanted, int depth) {
        const std::string word(take_until(" \t\r\n,])"));
        const auto* named = std::ranges::find(basic_types, word, &BasicType::keyword);
        if (named != std::end(basic_types)) return value({&named->code, 1}, depth);
        if (word == "true" || word == "false") {
            words_.push_back(word);
            return "b";
        }
        if (word.find_first_of("-.0123456789") != 0) {
            throw Error("'{}' is not a value; text goes in quotes", word);
        }
        const BasicType* type = wanted.empty() ? nullptr : basic_type(wanted[0]);
        if (type == nullptr || type->max == 0) {
            const bool is_real = wanted == "d" || (word.find('x') == std::string::npos &&
                                                   word.find_first_of(".e") != std::string::npos);
            type = basic_type(is_real ? 'd' : 'i');
        }
        if (type->code == 'd') {
            char* end = nullptr;
            std::strtod(word.c_str(), &end);
            if (*end != '\0') throw Error("'{}' is not a valid double", word);
        }
        words_.push_back(type->code == 'd' ? word : integer_word(word, *type));
        return {type->code};
    }

    std::string_view rest_;
    std::vector<std::string> words_;
};

}  // namespace

size_t first_type_length(std::string_view signature) {
    int open_tuples = 0;
    char previous = 0;
    for (size_t at = 0; at < signature.size(); previous = signature[at++]) {
        const char code = signature[at];
        if (code == '(') ++open_tuples;
        if (code == '(' || code == 'a') continue;
        if (code == ')' && open_tuples > 0 && previous != '(' && previous != 'a') {
            --open_tuples;
        } else if (basic_type(code) == nullptr) {
            break;
        }
        if (open_tuples == 0) return at + 1;
    }
    throw Error("'{}' is no type", signature);
}

Variant parse_variant(std::string_view text) {
    return Parser(text).whole();
}

}  // namespace stockade::cgroup::systemd
