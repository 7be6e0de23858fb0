#include "runtime/sys/quantities.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>

#include "runtime/sys/text.hpp"

namespace stockade::text {
namespace {

constexpr std::string_view numerals = "0123456789.";
// Up to here a double represents every whole number.
constexpr double largest_exact = 0x1p53;

std::string_view take(std::string_view& rest, size_t length) {
    const std::string_view head = rest.substr(0, length);
    rest.remove_prefix(head.size());
    return head;
}

std::optional<double> take_number(std::string_view& rest) {
    const std::string digits(take(rest, rest.find_first_not_of(numerals)));
    char* end = nullptr;
    const double number = std::strtod(digits.c_str(), &end);
    if (digits.empty() || *end != '\0') return std::nullopt;
    return number;
}

}  // namespace

std::optional<std::int64_t> parse_bytes(std::string_view written) {
    if (const auto plain = text::to_integer<std::int64_t>(written); plain >= 0) return plain;
    const auto number = take_number(written);
    if (!number) return std::nullopt;
    std::string unit = text::lower(text::trim(written));
    int power = 0;
    if (!unit.empty() && unit != "b") {
        power = static_cast<int>(std::string_view("kmgtp").find(unit[0]) + 1);
        unit.erase(0, 1);
        if (power == 0 || (!unit.empty() && unit != "b" && unit != "ib")) return std::nullopt;
    }
    const double bytes = std::ldexp(*number, 10 * power);
    if (bytes > largest_exact) return std::nullopt;
    return static_cast<std::int64_t>(bytes);
}

std::optional<std::int64_t> parse_duration_ms(std::string_view written) {
    using Unit = std::pair<std::string_view, double>;
    constexpr Unit units[] = {{"ns", 1e-6}, {"us", 1e-3}, {"µs", 1e-3}, {"ms", 1},
                              {"s", 1e3},   {"m", 60e3},  {"h", 3600e3}};
    double total = 0;
    do {
        const auto number = take_number(written);
        const std::string_view name = take(written, written.find_first_of(numerals));
        const auto* unit = std::ranges::find(units, name, &Unit::first);
        if (!number || unit == std::end(units)) return std::nullopt;
        total += *number * unit->second;
    } while (!written.empty());
    if (total > largest_exact) return std::nullopt;
    return static_cast<std::int64_t>(std::ceil(total));
}

}  // namespace stockade::text
