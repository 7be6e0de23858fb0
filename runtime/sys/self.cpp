#include "runtime/sys/self.hpp"

#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>

#include <cstdlib>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/switch_executable.hpp"

namespace stockade::sys {
namespace {

constexpr const char* own_file = "/proc/self/exe";
// Passes the installed path through a second execve, after which own_file points to the copy.
constexpr const char* origin_variable = "_STOCKADE_ORIGIN";
constexpr int all_seals = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE;

std::string& known_path() {
    static std::string path;
    return path;
}

bool is_sealed() {
    struct statvfs mount{};
    check(::statvfs(own_file, &mount), "examine '{}'", own_file);
    if ((mount.f_flag & ST_RDONLY) != 0) return true;
    const int seals = ::fcntl(open_at(FdRef::cwd(), own_file, O_RDONLY).get(), F_GET_SEALS);
    return seals >= 0 && (seals & all_seals) == all_seals;
}

// An ordinary user cannot write to a file that root owns, and neither can their containers.
bool is_safe_from_containers() {
    if (::geteuid() == 0) return false;
    const struct stat status = status_of(open_at(FdRef::cwd(), own_file, O_PATH));
    return status.st_uid == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// The mount is in no namespace once its descriptor closes, so nobody can make it writable again.
Fd read_only_view() {
    Fd view(::open_tree(AT_FDCWD, own_file, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
    mount_attr read_only{.attr_set = MOUNT_ATTR_RDONLY};
    if (!view || ::mount_setattr(view.get(), "", AT_EMPTY_PATH, &read_only, sizeof read_only) < 0) {
        return {};
    }
    return view;
}

Fd sealed_copy() {
    constexpr unsigned executable = 0x10;  // MFD_EXEC, since Linux 6.3
    constexpr unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    int fd = ::memfd_create("stockade", flags | executable);
    if (fd < 0 && errno == EINVAL) fd = ::memfd_create("stockade", flags);
    Fd copy(check(fd, "make a sealed copy of the runtime"));
    const Fd original = open_at(FdRef::cwd(), own_file, O_RDONLY);
    while (check(::sendfile(fd, original.get(), nullptr, 1 << 30), "copy the runtime") > 0) {
    }
    check(::fcntl(fd, F_ADD_SEALS, all_seals), "seal the copy of the runtime");
    return copy;
}

}  // namespace

void seal_executable(char** argv) {
    if (std::string origin = environment(origin_variable); !origin.empty()) {
        if (!is_sealed()) throw Error("{} is set, but the runtime is not sealed", origin_variable);
        known_path() = std::move(origin);
        ::unsetenv(origin_variable);
        // Older kernels name the process after the descriptor that was executed.
        ::prctl(PR_SET_NAME, "stockade");
        return;
    }
    if (is_safe_from_containers()) return;
    const std::string& origin = executable_path();
    Fd sealed = read_only_view();
    if (sealed && switch_executable(sealed) && is_sealed()) return;
    if (!sealed) sealed = sealed_copy();
    check(::setenv(origin_variable, origin.c_str(), 1), "note the runtime's path");
    ::execveat(sealed.get(), "", argv, environ, AT_EMPTY_PATH);
    throw SysError(errno, "execute the sealed runtime");
}

const std::string& executable_path() {
    if (known_path().empty()) known_path() = read_link(FdRef::cwd(), own_file);
    return known_path();
}

std::string companion_path(const std::string& name) {
    const std::string bin = parent_of(executable_path());
    const std::string libexec = join_path(parent_of(bin), "libexec/stockade");
    for (const std::string& folder : {bin, libexec}) {
        std::string path = join_path(folder, name);
        if (::access(path.c_str(), X_OK) == 0) return path;
    }
    throw Error("the companion program {} is in neither {} nor {}", name, bin, libexec);
}

bool in_user_namespace() {
    // The kernel gives its first user namespace this inode number.
    constexpr ino_t initial = 0xeffffffd;
    struct stat status{};
    if (::stat("/proc/self/ns/user", &status) == 0) return status.st_ino != initial;
    if (errno == ENOENT) return false;  // A kernel without user namespaces.
    throw SysError(errno, "examine our user namespace");
}

bool is_host_root() {
    return ::geteuid() == 0 && !in_user_namespace();
}

std::string environment(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

}  // namespace stockade::sys
