// Reads audit logs while they are written and rotated.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/egress/event.hpp"
#include "runtime/policy/log_lines.hpp"

namespace stockade::egress {

// It keeps no file open, so there may be one for every log of a node.
class LogReader {
public:
    explicit LogReader(const std::string& path) : lines_(path) {}

    // The next event, or null if there is none yet. A damaged line becomes a "skipped" event.
    const Event* peek();
    void pop() { next_.reset(); }
    // Frees the lines that were read ahead.
    void shrink() { lines_.shrink(); }

private:
    Event decode(std::string_view line);

    policy::LogLines lines_;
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
