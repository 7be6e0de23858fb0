// Files at paths that we trust. Untrusted paths go through path.hpp.
// Every descriptor is close-on-exec, and every failure is a SysError that names the path.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sys/fd.hpp"

namespace stockade::sys {

// The default limit on the size of an input.
inline constexpr size_t max_file_size = size_t{16} << 20;

Fd open_at(FdRef dir, const std::string& path, int flags, mode_t mode = 0);
// Empty if there is no such file.
Fd open_if_exists(FdRef dir, const std::string& path, int flags);
Fd open_directory(FdRef dir, const std::string& path);

// Reads to the end. More than `limit` bytes is an error. Errors call the file `name`.
std::string read_all(FdRef file, std::string_view name, size_t limit = max_file_size);
std::string read_file(FdRef dir, const std::string& path, size_t limit = max_file_size);
std::optional<std::string> read_file_if_exists(FdRef dir, const std::string& path,
                                               size_t limit = max_file_size);

void write_all(FdRef file, std::string_view content, std::string_view name);
// Writes to standard output.
void print(std::string_view content);
// Writes to an existing file in a single call, as procfs and cgroupfs require.
void write_control(FdRef dir, const std::string& path, std::string_view value);
// Fails if the file exists.
void create_file(FdRef dir, const std::string& path, std::string_view content, mode_t mode = 0600);

// `flushed` also survives a power cut.
enum class Durability { cached, flushed };
// Readers see the old content or the new, never a part.
void replace_file(FdRef dir, const std::string& path, std::string_view content, mode_t mode = 0600,
                  Durability durability = Durability::cached);

struct stat status_of(FdRef file);
// Does not follow a final symbolic link.
std::optional<struct stat> status_at(FdRef dir, const std::string& path);
inline bool same_file(const struct stat& a, const struct stat& b) {
    return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}
// The statfs magic number of the file's filesystem.
long filesystem_type(FdRef file);

std::string read_link(FdRef dir, const std::string& path);
// The absolute path with every symbolic link resolved.
std::string real_path(const std::string& path);

// False if it exists already.
bool make_directory(FdRef dir, const std::string& path, mode_t mode);
void make_directories(const std::string& path, mode_t mode);
// The names in a directory, sorted, without "." and "..".
std::vector<std::string> list_directory(FdRef dir);
// False if there was no such file.
bool remove_file(FdRef dir, const std::string& path);
// Removes a tree of any depth, following no link and entering no mount. Absence is no error.
void remove_tree(FdRef dir, const std::string& path);

// Waits for an exclusive flock, which lasts until every copy of the descriptor is closed.
void lock(FdRef file);

struct Pipe {
    Fd reader;
    Fd writer;
};
Pipe make_pipe();

// An anonymous file that contains `content`, positioned at its start.
Fd make_memory_file(const std::string& name, std::string_view content);

// `count` bytes from the kernel's random source, as twice as many hexadecimal digits.
std::string random_hex(size_t count);

}  // namespace stockade::sys
