// A container's Landlock log on disk: ID.landlock.jsonl, after ID.landlock.jsonl.1 if there is one.
// It outlives the container, and goes on when the same ID is used again.
#pragma once

#include <functional>
#include <string>

#include "runtime/landlock/log/denial.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::landlock {

std::string log_name(const std::string& id);

// Makes the log if it is missing, and keeps its two files within `max_bytes` together. Several
// processes may append at once. With no `line` it only makes the file.
void append_to_log(FdRef log_dir, const std::string& name, std::string_view line,
                   std::uint64_t max_bytes);

// The path of the log of the container with that ID, which may be shortened as engines do. Empty if
// there is none.
std::string find_log(const std::string& log_dir, const std::string& id);

class LogReader {
public:
    explicit LogReader(std::string path);

    // Visits the lines that were written since the last call. A damaged one is only a warning.
    void read(const std::function<void(const Denial&)>& visit);

private:
    void read_open_file(const std::function<void(const Denial&)>& visit);

    std::string path_;
    Fd file_;
    std::string unfinished_;  // The start of a line that is still being written.
};

}  // namespace stockade::landlock
