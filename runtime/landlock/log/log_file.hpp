// Writes and reads a container's Landlock log. runtime/policy/log_files.hpp names its files.
#pragma once

#include <functional>
#include <string>

#include "runtime/landlock/log/denial.hpp"
#include "runtime/policy/log_lines.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::landlock {

// Makes the log if it is missing, and keeps its two files within `max_bytes` together. Several
// processes may append at once. With no `line` it only makes the file.
void append_to_log(FdRef log_dir, const std::string& name, std::string_view line,
                   std::uint64_t max_bytes);

// Visits the lines that `lines` has not yet given. A damaged one is only a warning.
void read_denials(policy::LogLines& lines, const std::function<void(const Denial&)>& visit);

}  // namespace stockade::landlock
