#pragma once

#include <cstdint>
#include <string>

namespace stockade::sys {

enum class Precision { seconds, nanoseconds };

// The current time in RFC 3339 form, in UTC.
std::string timestamp(Precision precision);

// Milliseconds on a clock that never jumps, for deadlines.
std::int64_t monotonic_ms();

void sleep_ms(int milliseconds);

}  // namespace stockade::sys
