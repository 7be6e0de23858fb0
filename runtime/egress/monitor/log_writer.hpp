#pragma once

#include <map>

#include "runtime/egress/event.hpp"
#include "runtime/egress/launch.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::egress {

// Appends to the two files of log_files.hpp, which together stay under a size. A failure stops no
// traffic: the lost lines are counted, and the count is logged as soon as that is possible.
class LogWriter {
public:
    // Throws if the log cannot be opened.
    explicit LogWriter(const Launch& launch);
    LogWriter(const LogWriter&) = delete;
    LogWriter& operator=(const LogWriter&) = delete;
    // Logs the counts that are left, in the space that is kept for them.
    ~LogWriter();

    // Call it before each batch of lines. It replaces a file that was removed or moved, and logs
    // the counts of lost lines.
    void refresh();
    // `body` is from Event::encode_body(). Returns the whole line.
    std::string append(std::string_view body);
    // An empty `reason` stands for denials that came too fast.
    void count_lost(std::uint64_t lines, const std::string& reason);

    // Keeps all logs of the folder within the operator's limits. Each rotation does so too.
    void prune_folder();

    bool has_unlogged_counts() const { return !unlogged_.empty(); }
    std::uint64_t lost_lines() const { return lost_lines_; }

private:
    std::string complete(std::string_view body);
    void count_discarded(const std::string& reason);
    void open();
    void rotate();
    void write(std::string_view line);
    void log_counts();

    std::string path_;
    std::uint64_t max_file_bytes_;
    policy::LogRetention retention_;
    Event header_;
    Fd file_;  // Empty after it could not be opened.
    std::uint64_t size_ = 0;
    std::uint64_t allocated_ = 0;
    bool is_closing_ = false;
    std::map<std::string, std::uint64_t> unlogged_;  // By reason.
    std::uint64_t lost_lines_ = 0;
};

}  // namespace stockade::egress
