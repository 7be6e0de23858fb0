#include "runtime/sys/path.hpp"

#include <linux/openat2.h>
#include <sys/syscall.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::sys {
namespace {

Fd resolve(FdRef dir, const std::string& path, int flags, mode_t mode, unsigned scope,
           Follow follow) {
    open_how how{};
    how.flags = static_cast<unsigned>(flags | O_CLOEXEC | ((flags & O_PATH) != 0 ? 0 : O_NOCTTY));
    how.mode = mode;
    how.resolve = scope | RESOLVE_NO_MAGICLINKS;
    if (follow == Follow::mounts || follow == Follow::nothing) how.resolve |= RESOLVE_NO_SYMLINKS;
    if (follow == Follow::links || follow == Follow::nothing) how.resolve |= RESOLVE_NO_XDEV;

    // EAGAIN: a rename or mount, anywhere, kept the kernel from proving that ".." stayed inside.
    constexpr int max_attempts = 128;
    for (int attempt = 1;; ++attempt) {
        const long fd = ::syscall(SYS_openat2, dir.get(), path.c_str(), &how, sizeof how);
        if (fd >= 0 || (errno != EAGAIN && errno != EINTR) || attempt == max_attempts) {
            return Fd(static_cast<int>(fd));
        }
    }
}

std::string_view without_final_slashes(std::string_view path) {
    while (path.size() > 1 && path.back() == '/') path.remove_suffix(1);
    return path;
}

// `steps_left` bounds the work that a long chain of links, or a racing process, can cause.
Fd make_in_root(FdRef root, const std::string& path, mode_t type_and_mode, int& steps_left) {
    const bool directory = S_ISDIR(type_and_mode);
    const int flags = O_PATH | (directory ? O_DIRECTORY : 0);
    if (Fd found = find_in_root(root, path, flags)) return found;
    if (--steps_left < 0) throw SysError(ELOOP, "make '{}'", path);

    const std::string parent_path = parent_of(path);
    const std::string name = base_name(path);
    const Fd parent = make_in_root(root, parent_path, S_IFDIR | 0755, steps_left);
    const int made = directory ? ::mkdirat(parent.get(), name.c_str(), type_and_mode & 07777)
                               : ::mknodat(parent.get(), name.c_str(), type_and_mode, 0);
    if (made < 0) {
        if (errno != EEXIST) throw SysError(errno, "make '{}'", path);
        const auto existing = status_at(parent, name);
        if (existing && S_ISLNK(existing->st_mode)) {
            const std::string target = read_link(parent, name);
            make_in_root(root, target.starts_with('/') ? target : join_path(parent_path, target),
                         type_and_mode, steps_left);
        }
    }
    return open_in_root(root, path, flags);
}

constexpr int max_steps = 256;

}  // namespace

Fd open_in_root(FdRef root, const std::string& path, int flags, Follow follow, mode_t mode) {
    Fd file = resolve(root, path, flags, mode, RESOLVE_IN_ROOT, follow);
    if (!file) throw SysError(errno, "open '{}'", path);
    return file;
}

Fd find_in_root(FdRef root, const std::string& path, int flags, Follow follow) {
    Fd file = resolve(root, path, flags, 0, RESOLVE_IN_ROOT, follow);
    if (!file && errno != ENOENT) throw SysError(errno, "open '{}'", path);
    return file;
}

Fd open_beneath(FdRef dir, const std::string& path, int flags, Follow follow, mode_t mode) {
    Fd file = resolve(dir, path, flags, mode, RESOLVE_BENEATH, follow);
    if (!file) throw SysError(errno, "open '{}' beneath its directory", path);
    return file;
}

Fd make_directories_in_root(FdRef root, const std::string& path, mode_t mode) {
    int steps_left = max_steps;
    return make_in_root(root, path, S_IFDIR | mode, steps_left);
}

Fd make_file_in_root(FdRef root, const std::string& path) {
    int steps_left = max_steps;
    return make_in_root(root, path, S_IFREG | 0644, steps_left);
}

Fd open_regular_in_root(FdRef root, const std::string& path) {
    const Fd place = find_in_root(root, path, O_PATH);
    if (!place) return {};
    const struct stat seen = status_of(place);
    if (!S_ISREG(seen.st_mode)) return {};
    // The name may have been swapped since: the open must not block, and must find the same file.
    Fd file = open_in_root(root, path, O_RDONLY | O_NONBLOCK);
    return same_file(status_of(file), seen) ? std::move(file) : Fd();
}

std::string descriptor_path(FdRef file) {
    return fmt::format("/proc/self/fd/{}", file.get());
}

std::string join_path(std::string_view dir, std::string_view name) {
    while (name.starts_with('/')) name.remove_prefix(1);
    std::string joined(dir);
    if (!name.empty() && !joined.empty() && !joined.ends_with('/')) joined += '/';
    return joined += name;
}

std::string parent_of(std::string_view path) {
    path = without_final_slashes(path);
    const size_t slash = path.rfind('/');
    if (slash == std::string_view::npos) return ".";
    return std::string(without_final_slashes(path.substr(0, slash + 1)));
}

std::string base_name(std::string_view path) {
    path = without_final_slashes(path);
    return std::string(path.substr(path.rfind('/') + 1));
}

std::string clean_path(std::string_view path) {
    std::string clean;
    for (const std::string_view part : text::words(path, "/")) {
        if (part == "..") {
            if (!clean.empty()) clean.erase(clean.rfind('/'));
        } else if (part != ".") {
            clean.append("/").append(part);
        }
    }
    return clean.empty() ? "/" : clean;
}

bool is_within(std::string_view path, std::string_view dir) {
    return path.starts_with(dir) &&
           (path.size() == dir.size() || dir == "/" || path[dir.size()] == '/');
}

}  // namespace stockade::sys
