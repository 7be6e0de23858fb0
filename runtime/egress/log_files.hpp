// A container's audit log on disk: ID.egress.jsonl, with older lines in ID.egress.jsonl.1.
// It outlives the container, and is continued when the same ID is used again.
#pragma once

#include <string>
#include <vector>

namespace stockade::egress {

std::string log_path(const std::string& log_dir, const std::string& id);
std::string older_log_path(const std::string& path);

// Makes `path` a link to the log of the container that brought the policy to the namespace.
void link_log(const std::string& path, const std::string& target);
// Removes those of the two files that are empty.
void remove_empty_log(const std::string& path);

// The log of the container with that ID, or the only one whose ID starts so; empty if none.
std::string find_log(const std::string& log_dir, const std::string& id);
// The path of every log in the folder, without the links.
std::vector<std::string> list_logs(const std::string& log_dir);

}  // namespace stockade::egress
