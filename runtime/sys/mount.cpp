#include "runtime/sys/mount.hpp"

#include <sys/mount.h>
#include <sys/syscall.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::sys {
namespace {

unsigned flags_for(Depth depth) {
    return AT_EMPTY_PATH | (depth == Depth::recursive ? AT_RECURSIVE : 0);
}

int change(FdRef mount, mount_attr attributes, Depth depth) {
    return ::mount_setattr(mount.get(), "", flags_for(depth), &attributes, sizeof attributes);
}

struct statx examine(FdRef file) {
    struct statx status{};
    check(::statx(file.get(), "", AT_EMPTY_PATH, STATX_MNT_ID, &status), "examine a mount");
    return status;
}

}  // namespace

Fd clone_tree(FdRef dir, const std::string& path, Depth depth) {
    const unsigned flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | flags_for(depth);
    return Fd(check(::open_tree(dir.get(), path.c_str(), flags), "bind '{}'", path));
}

Fd make_tmpfs(const char* mode) {
    const Fd tmpfs(check(::fsopen("tmpfs", FSOPEN_CLOEXEC), "mount a tmpfs"));
    check(::fsconfig(tmpfs.get(), FSCONFIG_SET_STRING, "mode", mode, 0), "mount a tmpfs");
    check(::fsconfig(tmpfs.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), "mount a tmpfs");
    constexpr unsigned attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
    return Fd(check(::fsmount(tmpfs.get(), FSMOUNT_CLOEXEC, attributes), "mount a tmpfs"));
}

void attach_tree(FdRef tree, FdRef target) {
    constexpr unsigned flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH;
    check(::move_mount(tree.get(), "", target.get(), "", flags), "attach the mount");
}

void set_mount_attributes(FdRef mount, std::uint64_t set, std::uint64_t clear, Depth depth) {
    if (set == 0 && clear == 0) return;
    check(change(mount, {.attr_set = set, .attr_clr = clear}, depth), "set the mount's flags");
}

void set_propagation(FdRef mount, unsigned long propagation) {
    const Depth depth = (propagation & MS_REC) != 0 ? Depth::recursive : Depth::single;
    const unsigned long kind = propagation & ~static_cast<unsigned long>(MS_REC);
    check(change(mount, {.propagation = kind}, depth), "set the mount's propagation");
}

void set_id_mapping(FdRef tree, FdRef user_namespace, Depth depth) {
    const mount_attr mapping{.attr_set = MOUNT_ATTR_IDMAP,
                             .userns_fd = static_cast<std::uint64_t>(user_namespace.get())};
    if (change(tree, mapping, depth) == 0) return;
    throw SysError(errno, "map the mount's ids{}",
                   errno == EINVAL ? ", which its filesystem may not support" : "");
}

bool is_mount_root(FdRef file) {
    return (examine(file).stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

std::uint64_t mount_id(FdRef file) {
    return examine(file).stx_mnt_id;
}

Fd enclosing_mount(FdRef dir) {
    Fd here = open_at(dir, ".", O_PATH);
    for (;;) {
        if (is_mount_root(here)) return here;
        Fd above = open_at(here, "..", O_PATH);
        if (same_file(status_of(above), status_of(here))) return here;
        here = std::move(above);
    }
}

void mount_filesystem(FdRef proc, const Filesystem& filesystem, FdRef target) {
    // The kernel would silently truncate longer options.
    if (filesystem.data.size() >= static_cast<size_t>(::getpagesize())) {
        throw SysError(E2BIG, "mount {}: its options", filesystem.type);
    }
    check(::fchdir(proc.get()), "enter procfs");
    const std::string place = "self/fd/" + std::to_string(target.get());
    const char* data = filesystem.data.empty() ? nullptr : filesystem.data.c_str();
    check(::mount(filesystem.source.c_str(), place.c_str(), filesystem.type.c_str(),
                  filesystem.flags, data),
          "mount {}{}{}", filesystem.type, data != nullptr ? " with " : "", filesystem.data);
}

Fd open_covering_mount(FdRef target) {
    // At the root of a lookup ".." stays in place, but unlike "." it enters the mounts on it.
    Fd mounted = open_in_root(target, "..", O_PATH);
    if (mount_id(mounted) == mount_id(target)) throw Error("the new mount has gone");
    return mounted;
}

void pivot_root(FdRef new_root) {
    const Fd old_root = open_at(FdRef::cwd(), "/", O_PATH);
    check(::fchdir(new_root.get()), "enter the new root");
    // This mounts the old root on top of the new one, which then needs no folder for it.
    check(::syscall(SYS_pivot_root, ".", "."), "pivot_root");
    // Otherwise unmounting the old tree would propagate to the host.
    set_propagation(old_root, MS_SLAVE | MS_REC);
    check(::umount2(".", MNT_DETACH), "unmount the old root");
}

}  // namespace stockade::sys
