// Reads audit logs while they are written and rotated.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/egress/event.hpp"

namespace stockade::egress {

// It keeps no file open, so there may be one for every log of a node.
class LogReader {
public:
    explicit LogReader(const std::string& path);

    // The next event, or null if there is none yet. A damaged line becomes a "skipped" event.
    const Event* peek();
    void pop() { next_.reset(); }
    // Frees the lines that were read ahead.
    void shrink();

private:
    bool fill();
    Event decode(std::string_view line);

    std::string path_;
    std::string
        start_;  // The first bytes of the file being read. They identify it after a rotation.
    size_t offset_ = 0;  // In that file, of the end of `buffer_`.
    std::string buffer_;
    size_t used_ = 0;  // Of `buffer_`.
    std::optional<Event> next_;
    std::string last_time_;
    std::string last_container_;
};

// Several logs as one.
class MergedLogs {
public:
    // Visits, in the order of their times, the events that no earlier call has visited.
    void read(const std::vector<std::string>& paths,
              const std::function<void(const Event&)>& visit);

private:
    std::map<std::string, LogReader> readers_;
    std::set<const LogReader*> failed_;
};

}  // namespace stockade::egress
