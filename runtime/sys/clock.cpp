#include "runtime/sys/clock.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <chrono>
#include <ctime>

namespace stockade::sys {

// gmtime would read the time zone file, which may be a container's.
std::string timestamp(Precision precision) {
    namespace chrono = std::chrono;
    const auto now = chrono::system_clock::now();
    const auto day = chrono::floor<chrono::days>(now);
    const chrono::year_month_day date(day);
    const chrono::hh_mm_ss time(chrono::nanoseconds(now - day));
    std::string text = fmt::format(
        "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}", int(date.year()), unsigned(date.month()),
        unsigned(date.day()), time.hours().count(), time.minutes().count(), time.seconds().count());
    if (precision == Precision::nanoseconds) {
        text += fmt::format(".{:09}", time.subseconds().count());
    }
    return text + 'Z';
}

std::int64_t monotonic_ms() {
    timespec now{};
    ::clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

void sleep_ms(int milliseconds) {
    ::poll(nullptr, 0, milliseconds);
}

}  // namespace stockade::sys
