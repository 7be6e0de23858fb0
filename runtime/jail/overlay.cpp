#include "runtime/jail/overlay.hpp"

#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::jail {
namespace {

void set_option(FdRef overlay, const char* name, const std::string& value = {}) {
    const unsigned kind = value.empty() ? FSCONFIG_SET_FLAG : FSCONFIG_SET_STRING;
    sys::check(::fsconfig(overlay.get(), kind, name, value.empty() ? nullptr : value.c_str(), 0),
               "mount the snapshot overlay: set {}", name);
}

// What the engine's mount forbids stays forbidden.
unsigned restrictions_of(FdRef base) {
    struct statvfs status{};
    sys::check(::fstatvfs(base.get(), &status), "examine the folder below the overlay");
    return ((status.f_flag & ST_NOSUID) != 0 ? MOUNT_ATTR_NOSUID : 0) |
           ((status.f_flag & ST_NODEV) != 0 ? MOUNT_ATTR_NODEV : 0) |
           ((status.f_flag & ST_NOEXEC) != 0 ? MOUNT_ATTR_NOEXEC : 0);
}

// The kernel writes the cause only to its own log.
std::string_view likely_cause(int number, FdRef base) {
    if (number == ELOOP)
        return " (the store and the folder below the overlay must not contain each other)";
    if (number != EINVAL) return "";
    return sys::filesystem_type(base) == OVERLAYFS_SUPER_MAGIC
               ? " (is the folder below it an overlay on an overlay? The kernel stacks only two)"
               : " (the store's filesystem must be fit for an upperdir, and in a user namespace "
                 "the folder below the overlay must contain no mounts)";
}

}  // namespace

Fd make_overlay(const Overlay& overlay) {
    // An option is limited to 255 bytes and has separators, so folders are named by descriptor.
    std::vector<Fd> folders;
    const auto name = [&](const std::string& path) {
        folders.push_back(sys::open_at(FdRef::cwd(), path, O_PATH | O_DIRECTORY));
        return std::to_string(folders.back().get());
    };
    const std::string upper = name(overlay.upper);
    const std::string work = name(overlay.work);
    std::vector<std::string> lowers;
    lowers.reserve(overlay.lowers.size());
    for (const std::string& path : overlay.lowers) lowers.push_back(name(path));
    const FdRef base = folders.back();

    const Fd before(::open("/proc/self/cwd", O_PATH | O_CLOEXEC));
    sys::check(::chdir("/proc/self/fd"), "enter '/proc/self/fd'");
    const Undo go_back([&] {
        if (::fchdir(before.get()) < 0) sys::check(::chdir("/"), "leave '/proc/self/fd'");
    });
    const Fd filesystem(sys::check(::fsopen("overlay", FSOPEN_CLOEXEC), "mount an overlay"));
    set_option(filesystem, "source", "stockade");
    set_option(filesystem, "lowerdir", text::join(lowers, ":"));
    set_option(filesystem, "upperdir", upper);
    set_option(filesystem, "workdir", work);
    // Also for root, so that the marks in a snapshot mean the same whoever mounts it.
    set_option(filesystem, "userxattr");
    // An index would tie the upper directory to these lower directories, which a save changes.
    set_option(filesystem, "index", "off");
    if (overlay.is_volatile) set_option(filesystem, "volatile");
    if (!overlay.selinux_label.empty()) set_option(filesystem, "context", overlay.selinux_label);
    if (::fsconfig(filesystem.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) < 0) {
        const int number = errno;
        throw SysError(number, "mount the snapshot overlay{}", likely_cause(number, base));
    }
    return Fd(sys::check(::fsmount(filesystem.get(), FSMOUNT_CLOEXEC, restrictions_of(base)),
                         "mount the snapshot overlay"));
}

}  // namespace stockade::jail
