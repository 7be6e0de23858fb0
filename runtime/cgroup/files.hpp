// Access to cgroup control files. They differ between kernels, and disappear whenever their cgroup
// is removed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::cgroup {

// Returns nothing if the file or its cgroup is gone, or this kind of cgroup does not support it.
std::optional<std::string> try_read(const std::string& path, FdRef dir = FdRef::cwd());

// Returns 0 or the errno, for callers that handle some errors themselves.
int try_write(const std::string& path, std::string_view value, FdRef dir = FdRef::cwd());

// False if the file or its cgroup is gone.
bool write_if_present(const std::string& path, std::string_view value, FdRef dir = FdRef::cwd());

// The number on the line "KEY NUMBER", or 0.
std::uint64_t keyed_number(std::string_view lines, std::string_view key);

}  // namespace stockade::cgroup
