#include "runtime/sys/passwd.hpp"

#include <linux/magic.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::sys {
namespace {

Fd open_passwd(FdRef root) {
    try {
        Fd file = open_regular_in_root(root, "/etc/passwd");
        // A link into procfs would make us read the runtime's environment, or the kernel's log.
        return file && filesystem_type(file) != PROC_SUPER_MAGIC ? std::move(file) : Fd();
    } catch (const SysError& error) {
        const int cause = error.number();
        if (cause == EACCES || cause == ELOOP || cause == ENOTDIR) return {};
        throw;
    }
}

constexpr size_t name_field = 0;
constexpr size_t uid_field = 2;
constexpr size_t home_field = 5;

std::optional<std::string> find_field(std::string_view passwd, uid_t uid, size_t field) {
    for (const std::string_view line : text::words(passwd, "\n")) {
        const auto fields = text::split(text::trim(line), ':');
        if (fields.size() <= home_field || fields[name_field].starts_with('#')) continue;
        if (text::to_integer<uid_t>(fields[uid_field]) == uid) return std::string(fields[field]);
    }
    return std::nullopt;
}

}  // namespace

std::optional<std::string> find_home(std::string_view passwd, uid_t uid) {
    const auto home = find_field(passwd, uid, home_field);
    return home && (home->empty() || home->find('\0') != std::string::npos) ? "/" : home;
}

std::optional<std::string> find_user_name(std::string_view passwd, uid_t uid) {
    return find_field(passwd, uid, name_field);
}

// Reads in chunks, since the memory counts against the container's limit.
std::string home_directory(FdRef root, uid_t uid) {
    constexpr size_t longest_line = 65536;
    const Fd file = open_passwd(root);
    std::string pending;
    char chunk[4096];
    for (size_t total = 0; file && total < max_file_size && pending.size() < longest_line;) {
        const ssize_t count = retry([&] { return ::read(file.get(), chunk, sizeof chunk); });
        if (check(count, "read '/etc/passwd'") == 0) return find_home(pending, uid).value_or("/");
        total += count;
        pending.append(chunk, count);
        const size_t whole_lines = pending.rfind('\n') + 1;
        if (auto home = find_home({pending.data(), whole_lines}, uid)) return std::move(*home);
        pending.erase(0, whole_lines);
    }
    return "/";
}

}  // namespace stockade::sys
