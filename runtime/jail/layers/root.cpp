#include <linux/magic.h>
#include <sched.h>
#include <sys/mount.h>

#include "runtime/jail/layers/building.hpp"
#include "runtime/jail/layers/layers.hpp"
#include "runtime/jail/overlay.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/mount_table.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::jail::layers {
namespace {

Fd open_current_root() {
    return sys::open_at(FdRef::cwd(), "/", O_PATH | O_DIRECTORY);
}

// Our mount namespace began as a copy of the host's, and may still propagate every change to it.
void stop_propagation(const Root& root, FdRef place) {
    if ((root.propagation & MS_SHARED) != 0) {
        // Volumes that ask to be shared stay so. The root's own mounts must not reach the host.
        sys::set_propagation(sys::enclosing_mount(place), MS_SLAVE);
        sys::set_propagation(open_current_root(), MS_SLAVE);
    } else {
        const bool isolated = root.propagation == (MS_PRIVATE | MS_REC);
        sys::set_propagation(open_current_root(), (isolated ? MS_PRIVATE : MS_SLAVE) | MS_REC);
    }
}

// The root of a user namespace may not enter the store, and an ordinary user may not mount.
Fd open_overlay(const Overlay& overlay, const Context& context) {
    return context.privileged_supervisor && context.supervisor
               ? context.request(Message::Kind::need_overlay, 0)
               : make_overlay(overlay);
}

void mount_rootfs(const Plan& plan, Context& context) {
    const Root& root = *plan.root;
    const Fd source = open_host_path(context, root.path);
    const Fd elsewhere =
        root.mount_point.empty() ? Fd() : open_host_path(context, root.mount_point);
    const FdRef place = elsewhere ? elsewhere : source;
    if (root.entry != Root::Entry::chroot) stop_propagation(root, place);

    // pivot_root takes only a mount point.
    context.root = root.overlay ? open_overlay(*root.overlay, context)
                                : sys::clone_tree(source, "", sys::Depth::recursive);
    sys::attach_tree(context.root, place);
    if (root.entry == Root::Entry::chroot || (root.propagation & MS_SHARED) != 0) {
        sys::set_propagation(context.root, MS_SLAVE | MS_REC);
    }
}

void change_root(FdRef root) {
    sys::check(::fchdir(root.get()), "enter the root");
    sys::check(::chroot("."), "chroot");
}

void hide_kernel_filesystem(const std::string& path) {
    // It may have been unmounted with its parent, or be under another mount.
    const Fd top = sys::open_if_exists(FdRef::cwd(), path, O_PATH | O_NOFOLLOW);
    if (!top || !S_ISDIR(sys::status_of(top).st_mode) || !sys::is_mount_root(top)) return;
    const long type = sys::filesystem_type(top);
    if (type != PROC_SUPER_MAGIC && type != SYSFS_MAGIC) return;
    if (::umount2(path.c_str(), MNT_DETACH) == 0) return;
    // In a user namespace it is locked in place, but can be covered.
    sys::check(::mount("tmpfs", path.c_str(), "tmpfs", MS_RDONLY, nullptr), "cover the host's '{}'",
               path);
}

// The host's mounts stay underneath. A whole procfs or sysfs anywhere among them would allow the
// jail to mount its own, without the masks.
void move_root(const Context& context) {
    sys::set_propagation(open_current_root(), MS_SLAVE | MS_REC);
    const std::string root =
        sys::read_link(context.proc, fmt::format("self/fd/{}", context.root.get()));
    for (const sys::MountInfo& mount : sys::read_mount_table()) {
        const bool is_kernel_filesystem = mount.type == "proc" || mount.type == "sysfs";
        if (is_kernel_filesystem && !sys::is_within(mount.mount_point, root))
            hide_kernel_filesystem(mount.mount_point);
    }
    sys::check(::fchdir(context.root.get()), "enter the root");
    sys::check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "move the root");
    change_root(context.root);
}

void switch_root(const Plan& plan, Context& context) {
    const Root& root = *plan.root;
    const bool waits_first = context.supervision.waits_after_mounts || !plan.net_devices.empty();
    if (context.supervisor) context.supervisor.send(Message::Kind::mounted);
    if (context.supervisor && waits_first) context.supervisor.await_go();
    sys::check(::fchdir(context.root.get()), "enter the root");
    context.supervision.before_entering_root();

    if (root.entry == Root::Entry::pivot) sys::pivot_root(context.root);
    if (root.entry == Root::Entry::move) move_root(context);
    if (root.entry == Root::Entry::chroot) change_root(context.root);
    // The supervisor has set the limits meanwhile. Half-written device rules deny every device.
    if (context.supervisor && !waits_first) context.supervisor.await_go();
}

// Entering a mount namespace has changed our root already. A jail without one is a chroot.
void adopt_running_root(const Plan& plan, Context& context) {
    const sys::Process* running = context.supervision.running;
    if (running != nullptr && (plan.namespaces.enter & CLONE_NEWNS) == 0) {
        const std::string thread = sys::live_thread(context.proc, running->pid());
        change_root(sys::open_at(context.proc, thread + "/root", O_PATH));
        if (running->await_exit(0)) throw Error("container not running");
    }
    context.root = open_current_root();
}

}  // namespace

constexpr Layer rootfs{
    "rootfs", [](const Plan& plan) { return plan.root && !plan.root->path.empty(); }, mount_rootfs};

constexpr Layer enter_root{"enter-root", has_root, switch_root};

constexpr Layer running_root{"running-root", [](const Plan& plan) { return !plan.root; },
                             adopt_running_root};

}  // namespace stockade::jail::layers
