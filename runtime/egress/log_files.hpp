// What only an egress log needs of its files. runtime/policy/log_files.hpp names them.
#pragma once

#include <string>

namespace stockade::egress {

// Makes `path` a link to the log of the container that brought the policy to the namespace.
void link_log(const std::string& path, const std::string& target);
// Removes those of the two files that are empty.
void remove_empty_log(const std::string& path);

}  // namespace stockade::egress
