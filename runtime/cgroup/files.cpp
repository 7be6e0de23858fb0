#include "runtime/cgroup/files.hpp"

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup {
namespace {

// ENODEV comes from a file that was opened just before its cgroup was removed.
bool is_gone(int error) {
    return error == ENOENT || error == ENODEV;
}

}  // namespace

std::optional<std::string> try_read(const std::string& path, FdRef dir) {
    try {
        return sys::read_file_if_exists(dir, path);
    } catch (const SysError& error) {
        if (is_gone(error.number()) || error.number() == EOPNOTSUPP) return std::nullopt;
        throw;
    }
}

int try_write(const std::string& path, std::string_view value, FdRef dir) {
    const Fd file(::openat(dir.get(), path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file) return errno;
    const auto write = [&] { return ::write(file.get(), value.data(), value.size()); };
    return sys::retry(write) < 0 ? errno : 0;
}

bool write_if_present(const std::string& path, std::string_view value, FdRef dir) {
    const int error = try_write(path, value, dir);
    if (error != 0 && !is_gone(error)) throw SysError(error, "write '{}' to '{}'", value, path);
    return error == 0;
}

std::uint64_t keyed_number(std::string_view lines, std::string_view key) {
    const auto value = text::value_after(lines, std::string(key) + ' ');
    return text::to_integer<std::uint64_t>(value.value_or("")).value_or(0);
}

}  // namespace stockade::cgroup
