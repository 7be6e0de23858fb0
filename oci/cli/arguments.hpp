#pragma once

#include <array>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cli {

// A constant that contains its text. A pointer to the text would be relocated at every start of
// the program, and would stay in the memory of every waiting container.
template <size_t Capacity>
class InlineText {
public:
    // A text that is too long does not compile.
    consteval InlineText(const char* text = "") {
        for (; text[size_] != '\0'; ++size_) letters_.at(size_) = text[size_];
    }
    constexpr std::string_view view() const { return {letters_.data(), size_}; }

private:
    std::array<char, Capacity> letters_{};
    unsigned char size_ = 0;
};

struct Flag {
    InlineText<31> name;
    char letter = 0;
    InlineText<31> values;  // One word for each value, as in "SRC DST"; none for a switch.
    InlineText<95> help;    // Empty hides the flag.
};

// Go's spellings of true and false, such as "1" and "F".
std::optional<bool> parse_truth(std::string_view written);

// A command line in the syntax of Go's flag package, which is what engines write for runc: one
// dash or two, "--flag value" or "--flag=value", "--switch=false", and repeats.
class Arguments {
public:
    struct Given {
        std::string_view name;
        std::vector<std::string> values;
    };

    // Flags end at "--", or once there are `flags_end_after` operands. Every command has --help.
    Arguments(std::span<const std::string> words, std::span<const Flag> flags, int flags_end_after);

    const std::vector<std::string>& operands() const { return operands_; }
    void replace_first_operand(std::string value) { operands_.at(0) = std::move(value); }
    // All flags in their order, for those whose order matters.
    const std::vector<Given>& given() const { return given_; }

    bool has(std::string_view name) const { return value(name).has_value(); }
    bool is_on(std::string_view name) const { return value(name) == "true"; }
    // The last one counts.
    std::optional<std::string> value(std::string_view name) const;
    std::vector<std::string> values(std::string_view name) const;

    // The value, which must be one of `choices`. The first is the default.
    std::string choice(std::string_view name,
                       std::initializer_list<std::string_view> choices) const;

    template <class Integer>
    std::optional<Integer> integer(std::string_view name,
                                   Integer min = std::numeric_limits<Integer>::min(),
                                   Integer max = std::numeric_limits<Integer>::max()) const {
        const auto written = value(name);
        if (!written) return std::nullopt;
        const auto number = text::to_integer<Integer>(*written);
        if (!number || *number < min || *number > max) {
            throw Error("--{}: '{}' is not a whole number from {} to {}", name, *written, min, max);
        }
        return number;
    }

private:
    // Takes the flag that starts `words`, and returns how many words that was.
    size_t take_flag(std::span<const std::string> words, std::span<const Flag> flags);

    std::vector<std::string> operands_;
    std::vector<Given> given_;
};

}  // namespace stockade::cli
