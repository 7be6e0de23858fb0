#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace stockade::snapshot {

// As in "1.5 MiB".
std::string describe_size(std::uint64_t bytes);

// A bar on standard error, if that is a terminal and the work turns out to be long.
class Progress {
public:
    // With an empty verb it draws nothing.
    // `total` is called only if the bar appears, and gives 0 if the total is unknown.
    Progress(std::string verb, std::function<std::uint64_t()> total);
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    ~Progress();

    void reach(std::uint64_t bytes);

private:
    std::string verb_;
    std::function<std::uint64_t()> find_total_;
    std::optional<std::uint64_t> total_;
    std::optional<std::int64_t> next_drawing_ms_;  // Absent without a terminal.
};

}  // namespace stockade::snapshot
