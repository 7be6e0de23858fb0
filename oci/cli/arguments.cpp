#include "oci/cli/arguments.hpp"

#include <algorithm>

namespace stockade::cli {
namespace {

constexpr Flag help_flag{.name = "help", .letter = 'h'};

const Flag* find_flag(std::string_view name, std::span<const Flag> flags) {
    const auto matches = [&](const Flag& flag) {
        return flag.name.view() == name || (name.size() == 1 && name[0] == flag.letter);
    };
    const auto found = std::ranges::find_if(flags, matches);
    if (found != flags.end()) return &*found;
    return matches(help_flag) ? &help_flag : nullptr;
}

std::string switch_value(const Flag& flag, std::string_view written) {
    if (const auto truth = parse_truth(written)) return *truth ? "true" : "false";
    throw Error("--{}: expected true or false, found '{}'", flag.name.view(), written);
}

[[noreturn]] void throw_unknown(std::string_view word, std::string_view name,
                                std::span<const Flag> flags) {
    std::vector<std::string_view> names;
    for (const Flag& flag : flags) names.push_back(flag.name.view());
    const auto meant = text::nearest(name, names);
    throw Error("flag provided but not defined: {}{}", word,
                meant ? fmt::format(" (did you mean --{}?)", *meant) : "");
}

}  // namespace

std::optional<bool> parse_truth(std::string_view written) {
    const std::string word = text::lower(written);
    if (word == "true" || word == "t" || word == "1") return true;
    if (word == "false" || word == "f" || word == "0") return false;
    return std::nullopt;
}

Arguments::Arguments(std::span<const std::string> words, std::span<const Flag> flags,
                     int flags_end_after) {
    while (!words.empty() && static_cast<int>(operands_.size()) != flags_end_after) {
        if (words[0] == "--") break;
        if (words[0].size() > 1 && words[0][0] == '-') {
            words = words.subspan(take_flag(words, flags));
        } else {
            operands_.push_back(words[0]);
            words = words.subspan(1);
        }
    }
    if (!words.empty() && words[0] == "--") words = words.subspan(1);
    operands_.insert(operands_.end(), words.begin(), words.end());
}

size_t Arguments::take_flag(std::span<const std::string> words, std::span<const Flag> flags) {
    const std::string_view word = words[0];
    const size_t dashes = word.starts_with("--") ? 2 : 1;
    const size_t equals = word.find('=');
    const std::string_view name = word.substr(dashes, equals - dashes);
    const Flag* flag = find_flag(name, flags);
    if (flag == nullptr) throw_unknown(word.substr(0, equals), name, flags);

    Given& given = given_.emplace_back(Given{flag->name.view()});
    if (equals != std::string_view::npos) given.values.emplace_back(word.substr(equals + 1));
    if (flag->values.view().empty()) {
        given.values = {given.values.empty() ? "true" : switch_value(*flag, given.values[0])};
        return 1;
    }
    size_t used = 1;
    while (given.values.size() < text::words(flag->values.view()).size()) {
        // Podman probes for flags by this phrase.
        if (used == words.size()) {
            throw Error("flag needs an argument: --{} {}", flag->name.view(), flag->values.view());
        }
        given.values.push_back(words[used++]);
    }
    return used;
}

std::optional<std::string> Arguments::value(std::string_view name) const {
    const auto found = std::ranges::find(given_.rbegin(), given_.rend(), name, &Given::name);
    if (found == given_.rend()) return std::nullopt;
    return found->values[0];
}

std::vector<std::string> Arguments::values(std::string_view name) const {
    std::vector<std::string> all;
    for (const Given& given : given_) {
        if (given.name == name) all.push_back(given.values[0]);
    }
    return all;
}

std::string Arguments::choice(std::string_view name,
                              std::initializer_list<std::string_view> choices) const {
    std::string chosen = value(name).value_or(std::string(*choices.begin()));
    if (std::ranges::find(choices, chosen) == choices.end()) {
        throw Error("--{}: '{}' is not one of {}", name, chosen, text::join(choices, ", "));
    }
    return chosen;
}

}  // namespace stockade::cli
