// Sizes and times as runc's flags take them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace stockade::text {

// "1048576", "512k", "1.5G", "64MiB": every unit is a power of 1024.
std::optional<std::int64_t> parse_bytes(std::string_view written);

// "5s", "250ms", "1m30s", "0.5h" in milliseconds, rounded up.
std::optional<std::int64_t> parse_duration_ms(std::string_view written);

}  // namespace stockade::text
