#include <linux/magic.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/xattr.h>

#include <algorithm>

#include "runtime/jail/layers/building.hpp"
#include "runtime/jail/layers/layers.hpp"
#include "runtime/jail/overlay.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/mount_table.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::jail::layers {
namespace {

using enum sys::Depth;

constexpr unsigned long read_only = MS_RDONLY;

// Makes the mount point if it is missing. The image chooses where its links lead, so the
// resolved file is checked as well as the path.
Fd open_mount_point(const Context& context, const std::string& path, bool directory) {
    Fd place = directory ? sys::make_directories_in_root(context.root, path)
                         : sys::make_file_in_root(context.root, path);
    if (is_root(context, place)) {
        throw Error("the destination is the container's root");
    }
    if (!directory && S_ISDIR(sys::status_of(place).st_mode)) {
        throw SysError(ENOTDIR, "bind a file onto a directory");
    }
    if (!sys::is_within(path, "/proc") && sys::filesystem_type(place) == PROC_SUPER_MAGIC) {
        try {
            return sys::open_in_root(context.root, path, O_PATH, sys::Follow::mounts);
        } catch (const SysError&) {
            throw Error("the destination leads into /proc through a symbolic link");
        }
    }
    return place;
}

// Masks and read-only paths name places in /proc and /sys, so those must not be links.
Fd open_real_directory(const Context& context, const std::string& path) {
    const Fd parent = sys::make_directories_in_root(context.root, sys::parent_of(path));
    if (sys::filesystem_type(parent) == PROC_SUPER_MAGIC)
        throw Error("the destination leads into /proc");
    Fd place = sys::find_in_root(parent, sys::base_name(path), O_PATH | O_NOFOLLOW);
    if (!place) {
        sys::make_directory(parent, sys::base_name(path), 0755);
        place = sys::open_in_root(parent, sys::base_name(path), O_PATH | O_NOFOLLOW);
    }
    if (!S_ISDIR(sys::status_of(place).st_mode)) {
        throw Error("the destination must be an ordinary directory, not a link or a file");
    }
    return place;
}

void apply_final_options(const Mount& mount, FdRef mounted) {
    for (const unsigned long propagation : mount.propagation) {
        sys::set_propagation(mounted, propagation);
    }
    const MountAttributes& attributes = mount.recursive_attributes;
    sys::set_mount_attributes(mounted, attributes.set, attributes.clear, recursive);
}

bool has_final_options(const Mount& mount) {
    const MountAttributes& attributes = mount.recursive_attributes;
    return !mount.propagation.empty() || attributes.set != 0 || attributes.clear != 0;
}

void set_label(FdRef mounted, const std::string& label) {
    const Fd directory = sys::open_directory(mounted, ".");
    sys::check(::fsetxattr(directory.get(), "security.selinux", label.c_str(), label.size() + 1, 0),
               "set the label '{}'", label);
}

// The kernel names a namespace's owner only if that is our user namespace or one below it.
bool has_foreign_network(const Context& context) {
    const Fd network = sys::open_at(context.proc, "self/ns/net", O_RDONLY);
    const Fd owner(::ioctl(network.get(), NS_GET_USERNS));
    return !owner && errno == EPERM;
}

// Only the owner of the network namespace may mount a new sysfs. The kernel lets us bind the host's
// only with the mounts below it, so those are masked.
void bind_host_sysfs(const Root& root, FdRef place, const Context& context) {
    const std::vector<sys::MountInfo> host_mounts = sys::read_mount_table();
    const Fd tree = clone_host_path(context, "/sys", recursive);
    if (sys::filesystem_type(tree) != SYSFS_MAGIC) throw Error("the host's /sys is not a sysfs");
    sys::set_propagation(tree, MS_PRIVATE | MS_REC);
    sys::set_mount_attributes(
        tree, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC, 0,
        recursive);
    sys::attach_tree(tree, place);
    for (const sys::MountInfo& each : host_mounts) {
        if (!each.mount_point.starts_with("/sys/")) continue;
        const Fd below =
            sys::find_in_root(tree, each.mount_point.substr(std::size("/sys")), O_PATH);
        if (!below || !S_ISDIR(sys::status_of(below).st_mode)) continue;
        sys::mount_filesystem(context.proc, {"tmpfs", "tmpfs", read_only, root.mask_data}, below);
    }
}

void mount_filesystem(const Root& root, const Mount& mount, Context& context) {
    const bool is_kernel_filesystem = mount.type == "proc" || mount.type == "sysfs";
    const bool existed =
        mount.inherit_mode && sys::find_in_root(context.root, mount.destination, O_PATH);
    const Fd place = is_kernel_filesystem ? open_real_directory(context, mount.destination)
                                          : open_mount_point(context, mount.destination, true);
    sys::Filesystem filesystem{mount.source, mount.type, mount.flags, mount.data};
    if (existed) {
        const mode_t mode = sys::status_of(place).st_mode & 07777;
        filesystem.data =
            fmt::format("mode={:o}{}{}", mode, mount.data.empty() ? "" : ",", mount.data);
    }
    // Later mounts and devices need their mount points made in it.
    const bool writable_for_now = mount.type == "tmpfs" && (mount.flags & read_only) != 0;
    if (writable_for_now) filesystem.flags &= ~read_only;
    try {
        sys::mount_filesystem(context.proc, filesystem, place);
    } catch (const SysError&) {
        const bool is_read_only_sysfs = mount.type == "sysfs" && (mount.flags & read_only) != 0;
        if (!is_read_only_sysfs || !has_foreign_network(context)) throw;
        bind_host_sysfs(root, place, context);
    }
    const bool has_content = mount.copy_up || !mount.label.empty();
    if (!has_content && !writable_for_now && !has_final_options(mount)) return;

    Fd mounted = sys::open_covering_mount(place);
    if (!mount.label.empty()) set_label(mounted, mount.label);
    // Our older descriptor still shows what the mount covers.
    if (mount.copy_up) copy_tree(place, mounted);
    apply_final_options(mount, mounted);
    if (writable_for_now) context.read_only_later.push_back(std::move(mounted));
}

// The flags are set first, so the tree is never reachable without them.
void attach(FdRef tree, const MountAttributes& attributes, FdRef place) {
    sys::set_mount_attributes(tree, attributes.set, attributes.clear, single);
    sys::attach_tree(tree, place);
}

// A copy of one of the host's shared mounts would pass our later mounts on to the host.
void stop_propagation_to_host(const Root& root, const Mount& mount, FdRef tree) {
    const bool shared_with_host =
        (root.propagation & MS_SHARED) != 0 || root.entry == Root::Entry::chroot;
    const bool asked =
        std::ranges::any_of(mount.propagation, [](unsigned long flag) { return flag & MS_SHARED; });
    if (shared_with_host && !(asked && (root.propagation & MS_SHARED) != 0)) {
        sys::set_propagation(tree, MS_SLAVE | MS_REC);
    }
}

void lift_restrictions(FdRef tree, std::uint64_t attributes) {
    try {
        sys::set_mount_attributes(tree, 0, attributes, single);
    } catch (const SysError& error) {
        // In a user namespace the kernel locks the flags that the host's mounts have.
        if (error.number() != EPERM) throw;
    }
}

// Returns false if the source is not a symbolic link.
bool copy_symlink(const Mount& mount, const Context& context) {
    const Fd folder = open_host_path(context, sys::parent_of(mount.source));
    const auto status = sys::status_at(folder, sys::base_name(mount.source));
    if (!status || !S_ISLNK(status->st_mode)) return false;
    const std::string target = sys::read_link(folder, sys::base_name(mount.source));
    const Fd parent =
        sys::make_directories_in_root(context.root, sys::parent_of(mount.destination));
    const std::string name = sys::base_name(mount.destination);
    // The root keeps the link, so a container that is started again finds it there.
    const auto existing = sys::status_at(parent, name);
    if (!existing || !S_ISLNK(existing->st_mode) || sys::read_link(parent, name) != target) {
        sys::check(::symlinkat(target.c_str(), parent.get(), name.c_str()), "copy the link");
    }
    return true;
}

// The root of a user namespace may not enter the store, and an ordinary user may not mount.
Fd open_volume(const Overlay& overlay, size_t index, const Context& context) {
    return context.privileged_supervisor && context.supervisor
               ? context.request(Message::Kind::need_volume, static_cast<int>(index))
               : make_overlay(overlay);
}

void bind(const Root& root, size_t index, Context& context) {
    const Mount& mount = root.mounts[index];
    if (mount.copy_symlink && copy_symlink(mount, context)) return;
    const Fd tree = mount.overlay
                        ? open_volume(*mount.overlay, index, context)
                        : clone_host_path(context, mount.source,
                                          (mount.flags & MS_REC) != 0 ? recursive : single);
    if (mount.id_mapping) {
        context.supervisor.send(Message::Kind::need_id_mapping, static_cast<int>(index), {}, tree);
        context.supervisor.await_go();
    }
    lift_restrictions(tree, mount.lifted_attributes);
    stop_propagation_to_host(root, mount, tree);
    if (mount.destination == "/proc" && sys::filesystem_type(tree) != PROC_SUPER_MAGIC) {
        throw Error("only a proc filesystem may be on /proc");
    }
    const bool is_kernel_filesystem = mount.destination == "/proc" || mount.destination == "/sys";
    const bool directory = S_ISDIR(sys::status_of(tree).st_mode);
    attach(tree, mount.attributes,
           is_kernel_filesystem ? open_real_directory(context, mount.destination)
                                : open_mount_point(context, mount.destination, directory));
    apply_final_options(mount, tree);
}

void bind_cgroup(const Root& root, const Mount& mount, const CgroupView& view, FdRef place,
                 const Context& context) {
    const Fd tree = clone_host_path(context, view.path, single);
    stop_propagation_to_host(root, mount, tree);
    attach(tree, mount.attributes, place);
}

void mount_cgroup_v2(const Root& root, const Mount& mount, FdRef place, const Context& context) {
    try {
        sys::mount_filesystem(context.proc, {mount.source, "cgroup2", mount.flags, mount.data},
                              place);
    } catch (const SysError& error) {
        // A user namespace may mount it only if it owns the cgroup namespace.
        if (error.number() != EPERM && error.number() != EBUSY) throw;
        bind_cgroup(root, mount, root.cgroups[0], place, context);
    }
}

// A folder for each hierarchy, which shows the jail's own cgroup and nothing above it.
void mount_cgroup_v1(const Root& root, const Mount& mount, FdRef place, const Context& context) {
    const std::string data = root.mask_data.empty() ? "mode=755" : "mode=755," + root.mask_data;
    sys::mount_filesystem(context.proc, {"tmpfs", "tmpfs", mount.flags & ~read_only, data}, place);
    const Fd folder = sys::open_covering_mount(place);
    for (const CgroupView& view : root.cgroups) {
        // systemd would choose a hybrid host's v2 hierarchy, which engines do not make writable.
        if (view.name == "unified") continue;
        sys::make_directory(folder, view.name, 0755);
        bind_cgroup(root, mount, view, sys::open_at(folder, view.name, O_PATH | O_NOFOLLOW),
                    context);
        if (view.name.find(',') == std::string::npos) continue;
        for (const std::string_view controller : text::split(view.name, ',')) {
            sys::check(
                ::symlinkat(view.name.c_str(), folder.get(), std::string(controller).c_str()),
                "link '{}'", controller);
        }
    }
    if ((mount.flags & read_only) != 0)
        sys::set_mount_attributes(folder, MOUNT_ATTR_RDONLY, 0, single);
}

void mount_cgroups(const Root& root, const Mount& mount, const Context& context) {
    const Fd place = open_mount_point(context, mount.destination, true);
    if (root.cgroups.size() == 1 && root.cgroups[0].name.empty()) {
        mount_cgroup_v2(root, mount, place, context);
    } else {
        mount_cgroup_v1(root, mount, place, context);
    }
    if (has_final_options(mount)) apply_final_options(mount, sys::open_covering_mount(place));
}

void remount(const Mount& mount, const Context& context) {
    const Fd mounted = sys::open_in_root(context.root, mount.destination, O_PATH);
    sys::mount_filesystem(
        context.proc, {mount.source, mount.type, mount.flags | MS_REMOUNT, mount.data}, mounted);
    apply_final_options(mount, mounted);
}

void mount_all(const Plan& plan, Context& context) {
    const Root& root = *plan.root;
    const ExactModes exact_modes;
    for (size_t index = 0; index < root.mounts.size(); ++index) {
        const Mount& mount = root.mounts[index];
        try {
            if (mount.kind == Mount::Kind::filesystem) mount_filesystem(root, mount, context);
            if (mount.kind == Mount::Kind::bind) bind(root, index, context);
            if (mount.kind == Mount::Kind::cgroup) mount_cgroups(root, mount, context);
            if (mount.kind == Mount::Kind::remount) remount(mount, context);
        } catch (const Error& error) {
            throw Error("{} on '{}': {}", mount.origin, mount.destination, error.what());
        }
    }
}

}  // namespace

constexpr Layer mounts{
    "mounts", [](const Plan& plan) { return plan.root && !plan.root->mounts.empty(); }, mount_all};

}  // namespace stockade::jail::layers
