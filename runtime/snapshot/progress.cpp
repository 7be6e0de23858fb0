#include "runtime/snapshot/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "runtime/sys/clock.hpp"

namespace stockade::snapshot {
namespace {

constexpr int quiet_ms = 500;
constexpr int redraw_ms = 100;
constexpr size_t bar_width = 30;

void redraw(const std::string& line) {
    std::fputs(("\r" + line + "\033[K").c_str(), stderr);
}

}  // namespace

std::string describe_size(std::uint64_t bytes) {
    if (bytes < 1024) return fmt::format("{} B", bytes);
    constexpr std::string_view prefixes = "KMGTPE";
    size_t step = 0;
    for (; bytes >= 1024 * 1024; ++step) bytes /= 1024;
    return fmt::format("{}.{} {}iB", bytes / 1024, bytes % 1024 * 10 / 1024, prefixes[step]);
}

Progress::Progress(std::string verb, std::function<std::uint64_t()> total)
    : verb_(std::move(verb)), find_total_(std::move(total)) {
    if (!verb_.empty() && ::isatty(STDERR_FILENO) == 1)
        next_drawing_ms_ = sys::monotonic_ms() + quiet_ms;
}

Progress::~Progress() {
    if (total_) redraw("");
}

void Progress::reach(std::uint64_t bytes) {
    if (!next_drawing_ms_ || sys::monotonic_ms() < *next_drawing_ms_) return;
    if (!total_) total_ = find_total_();
    next_drawing_ms_ = sys::monotonic_ms() + redraw_ms;
    if (*total_ == 0) {
        redraw(fmt::format("{} {}", verb_, describe_size(bytes)));
        return;
    }
    const std::uint64_t done = std::min(bytes, *total_);
    redraw(fmt::format("{} [{:<{}}] {:3}% of {}", verb_,
                       std::string(done * bar_width / *total_, '#'), bar_width,
                       done * 100 / *total_, describe_size(*total_)));
}

}  // namespace stockade::snapshot
