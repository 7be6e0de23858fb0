#include "runtime/sys/file.hpp"

#include <dirent.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/statfs.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "runtime/sys/error.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::sys {
namespace {

Fd try_open(FdRef dir, const std::string& path, int flags, mode_t mode) {
    return Fd(retry(
        [&] { return ::openat(dir.get(), path.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode); }));
}

[[noreturn]] void throw_too_large(std::string_view name, size_t limit) {
    constexpr size_t mib = size_t{1} << 20;
    if (limit % mib == 0) throw Error("{}: larger than the limit of {} MiB", name, limit / mib);
    throw Error("{}: larger than the limit of {} bytes", name, limit);
}

// Removes every entry of `dir` but the non-empty directories, and returns their names.
std::vector<std::string> remove_leaves(FdRef dir) {
    std::vector<std::string> branches;
    for (std::string& name : list_directory(dir)) {
        if (::unlinkat(dir.get(), name.c_str(), 0) == 0 || errno == ENOENT) continue;
        if (errno == EISDIR && ::unlinkat(dir.get(), name.c_str(), AT_REMOVEDIR) == 0) continue;
        if (errno != ENOTEMPTY && errno != EEXIST) throw SysError(errno, "remove '{}'", name);
        branches.push_back(std::move(name));
    }
    return branches;
}

Fd enter_for_removal(FdRef dir, const std::string& name) {
    const Fd place = open_beneath(dir, name, O_PATH | O_DIRECTORY, Follow::nothing);
    // Its owner cannot list or empty a directory that lacks these permissions.
    if ((status_of(place).st_mode & S_IRWXU) != S_IRWXU) {
        ::chmod(descriptor_path(place).c_str(), S_IRWXU);
    }
    return open_directory(place, ".");
}

}  // namespace

Fd open_at(FdRef dir, const std::string& path, int flags, mode_t mode) {
    Fd file = try_open(dir, path, flags, mode);
    if (!file) throw SysError(errno, "open '{}'", path);
    return file;
}

Fd open_if_exists(FdRef dir, const std::string& path, int flags) {
    Fd file = try_open(dir, path, flags, 0);
    if (!file && errno != ENOENT) throw SysError(errno, "open '{}'", path);
    return file;
}

Fd open_directory(FdRef dir, const std::string& path) {
    return open_at(dir, path, O_RDONLY | O_DIRECTORY);
}

std::string read_all(FdRef file, std::string_view name, size_t limit) {
    std::string content;
    char chunk[4096];
    for (;;) {
        const ssize_t count = check(retry([&] { return ::read(file.get(), chunk, sizeof chunk); }),
                                    "read '{}'", name);
        if (count == 0) return content;
        if (content.empty() && count == sizeof chunk) {
            // If the size is known, check the limit and allocate once.
            const auto size = static_cast<size_t>(status_of(file).st_size);
            if (size > limit) throw_too_large(name, limit);
            content.reserve(size);
        }
        if (content.size() + count > limit) throw_too_large(name, limit);
        content.append(chunk, count);
    }
}

std::string read_file(FdRef dir, const std::string& path, size_t limit) {
    return read_all(open_at(dir, path, O_RDONLY), path, limit);
}

std::optional<std::string> read_file_if_exists(FdRef dir, const std::string& path, size_t limit) {
    const Fd file = open_if_exists(dir, path, O_RDONLY);
    if (!file) return std::nullopt;
    return read_all(file, path, limit);
}

void write_all(FdRef file, std::string_view content, std::string_view name) {
    while (!content.empty()) {
        const auto write = [&] { return ::write(file.get(), content.data(), content.size()); };
        content.remove_prefix(check(retry(write), "write '{}'", name));
    }
}

void print(std::string_view content) {
    write_all(FdRef(STDOUT_FILENO), content, "standard output");
}

void write_control(FdRef dir, const std::string& path, std::string_view value) {
    const Fd file = open_at(dir, path, O_WRONLY);
    check(retry([&] { return ::write(file.get(), value.data(), value.size()); }),
          "write '{}' to '{}'", value, path);
}

void create_file(FdRef dir, const std::string& path, std::string_view content, mode_t mode) {
    write_all(open_at(dir, path, O_WRONLY | O_CREAT | O_EXCL, mode), content, path);
}

void replace_file(FdRef dir, const std::string& path, std::string_view content, mode_t mode,
                  Durability durability) {
    const std::string parent = parent_of(path);
    const std::string draft = join_path(parent, ".draft-" + random_hex(8));
    const Fd file = try_open(dir, draft, O_WRONLY | O_CREAT | O_EXCL, mode);
    if (!file) throw SysError(errno, "create '{}'", path);
    Undo discard([&] { remove_file(dir, draft); });
    write_all(file, content, path);
    if (durability == Durability::flushed) check(::fsync(file.get()), "flush '{}'", path);
    check(::renameat(dir.get(), draft.c_str(), dir.get(), path.c_str()), "replace '{}'", path);
    discard.commit();
    if (durability == Durability::flushed) {
        check(::fsync(open_directory(dir, parent).get()), "flush the directory of '{}'", path);
    }
}

struct stat status_of(FdRef file) {
    struct stat status{};
    check(::fstat(file.get(), &status), "examine descriptor {}", file.get());
    return status;
}

std::optional<struct stat> status_at(FdRef dir, const std::string& path) {
    struct stat status{};
    if (::fstatat(dir.get(), path.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) return status;
    if (errno == ENOENT) return std::nullopt;
    throw SysError(errno, "examine '{}'", path);
}

long filesystem_type(FdRef file) {
    struct statfs status{};
    check(::fstatfs(file.get(), &status), "examine the filesystem of descriptor {}", file.get());
    return status.f_type;
}

std::string read_link(FdRef dir, const std::string& path) {
    char target[PATH_MAX];
    const ssize_t length =
        check(::readlinkat(dir.get(), path.c_str(), target, sizeof target), "read link '{}'", path);
    return {target, static_cast<size_t>(length)};
}

std::string real_path(const std::string& path) {
    char resolved[PATH_MAX];
    if (::realpath(path.c_str(), resolved) == nullptr) throw SysError(errno, "resolve '{}'", path);
    return resolved;
}

bool make_directory(FdRef dir, const std::string& path, mode_t mode) {
    if (::mkdirat(dir.get(), path.c_str(), mode) == 0) return true;
    if (errno == EEXIST) return false;
    throw SysError(errno, "make directory '{}'", path);
}

void make_directories(const std::string& path, mode_t mode) {
    if (::mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
    if (errno == ENOENT && parent_of(path) != path) make_directories(parent_of(path), mode);
    make_directory(FdRef::cwd(), path, mode);
}

std::vector<std::string> list_directory(FdRef dir) {
    const Fd listing = open_directory(dir, ".");
    std::vector<std::string> names;
    alignas(dirent64) char buffer[4096];
    for (;;) {
        const ssize_t size =
            check(::getdents64(listing.get(), buffer, sizeof buffer), "list a directory");
        if (size == 0) break;
        for (ssize_t offset = 0; offset < size;) {
            const auto* entry = reinterpret_cast<const dirent64*>(buffer + offset);
            const std::string_view name = entry->d_name;
            if (name != "." && name != "..") names.emplace_back(name);
            offset += entry->d_reclen;
        }
    }
    std::ranges::sort(names);
    return names;
}

bool remove_file(FdRef dir, const std::string& path) {
    if (::unlinkat(dir.get(), path.c_str(), 0) == 0) return true;
    if (errno == ENOENT) return false;
    throw SysError(errno, "remove '{}'", path);
}

// Uses one descriptor however deep the tree is: it goes back up through "..", and checks it.
void remove_tree(FdRef dir, const std::string& path) {
    const auto status = status_at(dir, path);
    if (!status) return;
    if (!S_ISDIR(status->st_mode)) {
        remove_file(dir, path);
        return;
    }
    struct Level {
        struct stat identity;
        std::vector<std::string> branches;
    };
    Fd here = open_at(dir, parent_of(path), O_PATH | O_DIRECTORY);
    std::vector<Level> levels{{status_of(here), {base_name(path)}}};
    for (;;) {
        if (!levels.back().branches.empty()) {
            here = enter_for_removal(here, levels.back().branches.back());
            levels.push_back({status_of(here), remove_leaves(here)});
            continue;
        }
        levels.pop_back();
        if (levels.empty()) return;
        here = open_at(here, "..", O_PATH | O_DIRECTORY);
        if (!same_file(status_of(here), levels.back().identity)) {
            throw Error("remove '{}': it was moved meanwhile", path);
        }
        const std::string& name = levels.back().branches.back();
        check(::unlinkat(here.get(), name.c_str(), AT_REMOVEDIR), "remove '{}'", name);
        levels.back().branches.pop_back();
    }
}

void lock(FdRef file) {
    check(retry([&] { return ::flock(file.get(), LOCK_EX); }), "take a lock");
}

Pipe make_pipe() {
    int ends[2];
    check(::pipe2(ends, O_CLOEXEC), "make a pipe");
    return {Fd(ends[0]), Fd(ends[1])};
}

Fd make_memory_file(const std::string& name, std::string_view content) {
    Fd file(check(::memfd_create(name.c_str(), MFD_CLOEXEC), "make a memory file"));
    write_all(file, content, name);
    check(::lseek(file.get(), 0, SEEK_SET), "rewind '{}'", name);
    return file;
}

std::string random_hex(size_t count) {
    std::vector<unsigned char> bytes(count);
    check(::getentropy(bytes.data(), count), "get random bytes");
    std::string digits;
    for (const unsigned byte : bytes) {
        digits += "0123456789abcdef"[byte >> 4];
        digits += "0123456789abcdef"[byte & 15];
    }
    return digits;
}

}  // namespace stockade::sys
