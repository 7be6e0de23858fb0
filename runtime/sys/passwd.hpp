#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::sys {

// From the first line of `passwd` that has `uid`.
std::optional<std::string> find_home(std::string_view passwd, uid_t uid);
std::optional<std::string> find_user_name(std::string_view passwd, uid_t uid);

// The home from /etc/passwd inside `root`, without NSS, which would load the image's libraries.
// It is "/" if the file is unusable or does not list the user in its first 16 MiB.
std::string home_directory(FdRef root, uid_t uid);

}  // namespace stockade::sys
