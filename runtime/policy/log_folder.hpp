// The limits on all logs together. Whatever writes a log enforces them, so no cron job is needed.
#pragma once

#include <cstdint>
#include <string>

namespace stockade::policy {

// 0 means no limit.
struct LogRetention {
    std::uint64_t total_bytes = std::uint64_t{1} << 30;
    std::uint32_t days = 90;
};

// Removes the logs that are too old, then the oldest until the rest fit. It spares those that a
// process is writing to, and every file that is not a log of ours.
void prune_logs(const std::string& log_dir, const LogRetention& retention);

}  // namespace stockade::policy
