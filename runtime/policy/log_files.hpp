// The names of a container's logs: ID.KIND.jsonl, with older lines in ID.KIND.jsonl.1. A log
// outlives its container, and is continued when the same ID is used again.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stockade::policy {

enum class LogKind { egress, landlock };

std::string log_path(const std::string& log_dir, const std::string& id, LogKind kind);
std::string older_log_path(const std::string& path);
// Whether `name` is that of either file of any log.
bool is_log_file(std::string_view name);

// The log of the container with that ID, which may be shortened as engines do. Empty if none.
std::string find_log(const std::string& log_dir, const std::string& id, LogKind kind);
// The path of every log of that kind, without the links that the containers of a pod have.
std::vector<std::string> list_logs(const std::string& log_dir, LogKind kind);

}  // namespace stockade::policy
