#include "runtime/cgroup/tree.hpp"

#include <sys/xattr.h>

#include <algorithm>

#include "runtime/cgroup/files.hpp"
#include "runtime/cgroup/host.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup {
namespace {

// The xattrs for the token. Root uses the first, which a container cannot change even if it owns
// the directory.
constexpr const char* trusted_xattr = "trusted.stockade.container";
constexpr const char* user_xattr = "user.stockade.container";

// A new v1 cpuset has no CPU and no memory node, and no process can join until it has both. Copies
// `file` from the nearest ancestor that has a value, and returns that value.
std::string inherit_cpuset(const std::string& path, const char* file, bool is_new) {
    const std::string own = sys::join_path(path, file);
    if (!is_new) {
        std::string value = sys::read_file(FdRef::cwd(), own);
        if (!text::trim(value).empty()) return value;
    }
    std::string value = inherit_cpuset(sys::parent_of(path), file, false);
    sys::write_control(FdRef::cwd(), own, value);
    return value;
}

std::string controllers_of(const std::string& path, const char* file = "cgroup.controllers") {
    return try_read(sys::join_path(path, file)).value_or("");
}

void enable_below(const std::string& path) {
    const std::string available = controllers_of(path);
    if (available == controllers_of(path, "cgroup.subtree_control")) return;
    const std::string file = sys::join_path(path, "cgroup.subtree_control");
    const auto names = text::words(available);
    // Failures are ignored here; a limit that needs the controller reports them. EBUSY means that
    // the cgroup has processes. It would accept some controllers, but then no process could join
    // its children.
    const int error = try_write(file, "+" + text::join(names, " +"));
    if (error == 0 || error == EBUSY || error == EACCES) return;
    for (const std::string_view name : names) try_write(file, fmt::format("+{}", name));
}

std::vector<std::string> subgroups_of(FdRef dir) {
    if (sys::status_of(dir).st_nlink <= 2) return {};
    std::vector<std::string> names = sys::list_directory(dir);
    std::erase_if(names, [&](const std::string& name) {
        const auto status = sys::status_at(dir, name);
        return !status || !S_ISDIR(status->st_mode);
    });
    return names;
}

// Calls `enter` for each cgroup from the top down, and `leave` with the parent and name of each
// sub-cgroup from the bottom up. A container can nest cgroups beyond PATH_MAX and our limit on
// descriptors, so this keeps one directory open and goes back up through "..".
template <class Enter, class Leave>
void walk(const std::string& top, const Enter& enter, const Leave& leave) {
    constexpr int flags = O_RDONLY | O_DIRECTORY;
    Fd dir = sys::open_if_exists(FdRef::cwd(), top, flags);
    if (!dir) return;
    enter(dir);
    std::vector<std::vector<std::string>> pending{subgroups_of(dir)};
    for (;;) {
        if (pending.back().empty()) {
            pending.pop_back();
            if (pending.empty()) return;
            dir = sys::open_directory(dir, "..");
            leave(dir, pending.back().back());
            pending.back().pop_back();
        } else if (Fd child = sys::open_if_exists(dir, pending.back().back(), flags)) {
            dir = std::move(child);
            enter(dir);
            pending.push_back(subgroups_of(dir));
        } else {
            pending.back().pop_back();
        }
    }
}

template <class Enter>
void walk(const std::string& top, const Enter& enter) {
    walk(top, enter, [](FdRef, const std::string&) {});
}

bool remove_at(FdRef dir, const std::string& path) {
    if (::unlinkat(dir.get(), path.c_str(), AT_REMOVEDIR) == 0) return true;
    if (errno == ENOENT || errno == ENODEV || errno == ENOTDIR) return true;
    if (errno == EBUSY) return false;
    // On a read-only mount, or with a name that is too long, rmdir fails even if there is no such
    // cgroup.
    const int error = errno;
    if (::faccessat(dir.get(), path.c_str(), F_OK, 0) < 0) {
        if (errno == ENOENT || errno == ENAMETOOLONG) return true;
    }
    throw SysError(error, "remove the cgroup '{}'", path);
}

}  // namespace

bool make_cgroup(const Directory& directory) {
    const std::string& path = directory.path;
    int result = ::mkdir(path.c_str(), 0755);
    if (result < 0 && errno == ENOENT) {
        sys::make_directories(sys::parent_of(path), 0755);
        result = ::mkdir(path.c_str(), 0755);
    }
    if (result < 0 && errno != EEXIST) throw SysError(errno, "make the cgroup '{}'", path);
    const bool is_new = result == 0;
    if (!directory.is_v2() && directory.governs("cpuset")) {
        for (const char* file : {"cpuset.cpus", "cpuset.mems"}) inherit_cpuset(path, file, is_new);
    }
    return is_new;
}

bool has_controller(const Directory& v2, std::string_view controller) {
    const std::string available = controllers_of(v2.path);
    return std::ranges::count(text::words(available), controller) != 0;
}

void enable_controllers(const Directory& v2) {
    std::string path = standard_mount;
    if (controllers_of(v2.path) == controllers_of(path)) return;
    for (const auto name : text::words(std::string_view(v2.path).substr(path.size()), "/")) {
        enable_below(path);
        path = sys::join_path(path, name);
    }
}

void delegate(const Directory& v2, uid_t owner) {
    const std::string names = sys::read_file_if_exists(FdRef::cwd(), "/sys/kernel/cgroup/delegate")
                                  .value_or("cgroup.procs cgroup.subtree_control cgroup.threads");
    std::vector<std::string_view> files = text::words(names);
    files.emplace_back(".");
    for (const std::string_view file : files) {
        if (::chown(v2.file(file).c_str(), owner, static_cast<gid_t>(-1)) < 0 && errno != ENOENT) {
            throw SysError(errno, "give '{}' to user {}", v2.file(file), owner);
        }
    }
}

void write_token(const Directory& directory, const std::string& token) {
    const auto set = [&](const char* name) {
        return ::setxattr(directory.path.c_str(), name, token.data(), token.size(), 0);
    };
    if (set(trusted_xattr) == 0 || (errno == EPERM && set(user_xattr) == 0)) return;
    throw SysError(errno, "mark the cgroup '{}'", directory.path);
}

std::string read_token(const Directory& directory) {
    for (const char* name : {trusted_xattr, user_xattr}) {
        char token[64];
        const ssize_t size = ::getxattr(directory.path.c_str(), name, token, sizeof token);
        if (size >= 0) return {token, static_cast<size_t>(size)};
        if (errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG) break;
        if (errno != ENODATA) throw SysError(errno, "examine the cgroup '{}'", directory.path);
    }
    return {};
}

bool has_subgroups(const Directory& directory) {
    const auto status = sys::status_at(FdRef::cwd(), directory.path);
    return status && status->st_nlink > 2;
}

std::vector<pid_t> processes_in(const Directory& directory) {
    std::vector<pid_t> pids;
    walk(directory.path, [&](FdRef dir) {
        const std::string lines = try_read("cgroup.procs", dir).value_or("");
        for (const std::string_view word : text::words(lines)) {
            pids.push_back(text::to_integer<pid_t>(word).value_or(0));
        }
    });
    std::ranges::sort(pids);
    pids.erase(std::unique(pids.begin(), pids.end()), pids.end());
    return pids;
}

void move_process(const std::vector<Directory>& directories, pid_t pid) {
    for (const Directory& directory : directories) {
        sys::write_control(FdRef::cwd(), directory.file("cgroup.procs"), std::to_string(pid));
    }
}

void thaw_tree(const Directory& freezer) {
    walk(freezer.path, [](FdRef dir) { write_if_present("freezer.state", "THAWED", dir); });
}

bool remove_cgroup(const Directory& directory) {
    return remove_at(FdRef::cwd(), directory.path);
}

bool remove_cgroup_tree(const Directory& directory) {
    walk(directory.path, [](FdRef) {}, remove_at);
    return remove_cgroup(directory);
}

}  // namespace stockade::cgroup
