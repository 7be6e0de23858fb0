// A container's audit log on disk: ID.egress.jsonl, after ID.egress.jsonl.1 if that is not empty.
// It outlives the container, and goes on when the same ID is used again.
#pragma once

#include <functional>
#include <string>

#include "runtime/egress/event.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::egress {

std::string log_path(const std::string& log_dir, const std::string& id);

std::string older_log_path(const std::string& path);

struct LogFiles {
    Fd current;
    Fd older;
    std::string path;
};
// Makes them, and their folder, if need be.
LogFiles open_log(const std::string& path);
// Lets `path` stand for the log of the container that brought the policy.
void link_log(const std::string& path, const std::string& target);
// Removes the files that nothing was written to.
void prune_log(const std::string& path);

// The log of the container with that ID, or the only one whose ID starts so; empty if none.
std::string find_log(const std::string& log_dir, const std::string& id);

class LogReader {
public:
    explicit LogReader(const std::string& path);

    // Visits the events that were written since the last call.
    void read(const std::function<void(const Event&)>& visit);

private:
    std::string path_;
    std::string first_line_;  // Changes when the proxy has moved the log to the older file.
    std::optional<size_t> offset_;
};

}  // namespace stockade::egress
