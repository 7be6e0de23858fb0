#include "runtime/jail/layers/building.hpp"

#include <sys/sendfile.h>
#include <sys/sysmacros.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::jail::layers {
namespace {

void copy_content(FdRef from, FdRef to, const std::string& name) {
    const Fd source = sys::open_regular_in_root(from, name);
    if (!source) throw Error("copy '{}': it changed meanwhile", name);
    const Fd copy = sys::open_at(to, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    while (sys::check(::sendfile(copy.get(), source.get(), nullptr, 1 << 30), "copy '{}'", name) >
           0) {
    }
}

void copy_attributes(FdRef to, const std::string& name, const struct stat& status) {
    // EINVAL: the owner has no id in this user namespace.
    if (::fchownat(to.get(), name.c_str(), status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) < 0 &&
        errno != EINVAL) {
        throw SysError(errno, "set the owner of '{}'", name);
    }
    if (!S_ISLNK(status.st_mode)) {
        sys::check(::fchmodat(to.get(), name.c_str(), status.st_mode & 07777, 0),
                   "set the mode of '{}'", name);
    }
    const timespec times[] = {status.st_atim, status.st_mtim};
    sys::check(::utimensat(to.get(), name.c_str(), times, AT_SYMLINK_NOFOLLOW),
               "set the times of '{}'", name);
}

void copy_level(FdRef from, FdRef to, int levels_left) {
    if (levels_left == 0) throw Error("copy the covered files: they are nested too deeply");
    for (const std::string& name : sys::list_directory(from)) {
        const auto status = sys::status_at(from, name);
        if (!status) continue;
        if (S_ISDIR(status->st_mode)) {
            constexpr int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW;
            sys::make_directory(to, name, 0700);
            copy_level(sys::open_at(from, name, flags), sys::open_at(to, name, flags),
                       levels_left - 1);
        } else if (S_ISREG(status->st_mode)) {
            copy_content(from, to, name);
        } else if (S_ISLNK(status->st_mode)) {
            sys::check(::symlinkat(sys::read_link(from, name).c_str(), to.get(), name.c_str()),
                       "copy '{}'", name);
        } else {
            sys::check(::mknodat(to.get(), name.c_str(), status->st_mode, status->st_rdev),
                       "copy '{}'", name);
        }
        copy_attributes(to, name, *status);
    }
}

}  // namespace

Fd open_host_path(const Context& context, const std::string& path) {
    Fd place(::open(path.c_str(), O_PATH | O_CLOEXEC));
    if (place) return place;
    if (errno != EACCES || !context.supervisor) throw SysError(errno, "open '{}'", path);
    return context.request(Message::Kind::need_source, 0, path);
}

Fd clone_host_path(const Context& context, const std::string& path, sys::Depth depth) {
    try {
        return sys::clone_tree(FdRef::cwd(), path, depth);
    } catch (const SysError& error) {
        if (error.number() != EACCES) throw;
    }
    return sys::clone_tree(open_host_path(context, path), "", depth);
}

bool is_root(const Context& context, FdRef place) {
    return sys::is_mount_root(place) && sys::mount_id(place) == sys::mount_id(context.root);
}

Fd find_null_device(const Context& context) {
    Fd device = sys::find_in_root(context.root, "/dev/null", O_PATH);
    if (!device) return {};
    const struct stat status = sys::status_of(device);
    return S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3) ? std::move(device) : Fd();
}

void copy_tree(FdRef from, FdRef to) {
    constexpr int max_levels = 256;
    copy_level(from, to, max_levels);
}

}  // namespace stockade::jail::layers
