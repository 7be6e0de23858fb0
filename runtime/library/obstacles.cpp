#include "runtime/library/obstacles.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "runtime/sys/child_task.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/id_maps.hpp"
#include "runtime/sys/mount.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::library {
namespace {

bool sysctl_is(const std::string& path, std::string_view value) {
    try {
        return text::trim(sys::read_file(FdRef::cwd(), "/proc/sys/" + path)) == value;
    } catch (const SysError&) {
        return false;
    }
}

// `kind` is the namespace's name in its sysctl.
std::string cure_for(std::string_view kind, int error_number) {
    if (error_number == ENOSPC) {
        return fmt::format("raise the limit with 'sysctl -w user.max_{}_namespaces=65536'", kind);
    }
    if (needs_user_namespace() && sysctl_is("kernel/unprivileged_userns_clone", "0")) {
        return "allow it with 'sysctl -w kernel.unprivileged_userns_clone=1'";
    }
    if (needs_user_namespace() && sysctl_is("kernel/apparmor_restrict_unprivileged_userns", "1")) {
        return "give the program an AppArmor profile with the rule 'userns,', or use "
               "'sysctl -w kernel.apparmor_restrict_unprivileged_userns=0'";
    }
    if (error_number == EINVAL) {
        return "use a kernel that has it, and a root that is neither a chroot nor the initramfs";
    }
    if (::prctl(PR_GET_SECCOMP) != 0) {
        return "a seccomp filter is in force: allow unshare, mount and pivot_root in it";
    }
    return "run outside any chroot, and let the security module allow namespaces and mounts";
}

void make_own_user_namespace() {
    const jail::IdMaps maps = own_id_maps();
    sys::check(::unshare(CLONE_NEWUSER), "make a user namespace");
    sys::check(::prctl(PR_SET_DUMPABLE, 1), "set the dumpable flag");
    sys::write_id_maps("self", maps);
}

// A security module may allow the namespace but deny mounts in it.
void pivot_to_tmpfs() {
    const Fd old_root = sys::open_at(FdRef::cwd(), "/", O_PATH | O_DIRECTORY);
    sys::set_propagation(old_root, MS_PRIVATE | MS_REC);
    const Fd root = sys::make_tmpfs("755");
    sys::attach_tree(root, old_root);
    sys::pivot_root(root);
}

std::string obstacle_to(int type, std::string_view kind) {
    const auto explain = [&](const Error& error, int number) {
        return fmt::format("{}; {}", error.what(), cure_for(kind, number));
    };
    try {
        return sys::run_in_child([&] {
            if (type == CLONE_NEWUSER || needs_user_namespace()) make_own_user_namespace();
            if (type != CLONE_NEWUSER) sys::check(::unshare(type), "make a {} namespace", kind);
            if (type == CLONE_NEWNS) pivot_to_tmpfs();
            return std::string();
        });
    } catch (const SysError& error) {
        return explain(error, error.number());
    } catch (const Error& error) {
        return explain(error, 0);
    }
}

}  // namespace

bool needs_user_namespace() {
    return (sys::current_capabilities().effective & sys::capability_bit(CAP_SYS_ADMIN)) == 0;
}

jail::IdMaps own_id_maps() {
    return {{{::geteuid(), ::geteuid(), 1}}, {{::getegid(), ::getegid(), 1}}};
}

Obstacles find_obstacles() {
    const std::string user = obstacle_to(CLONE_NEWUSER, "user");
    if (!user.empty() && needs_user_namespace()) return {user, user, user, user, user};
    return {.user = user,
            .mount = obstacle_to(CLONE_NEWNS, "mnt"),
            .ipc = obstacle_to(CLONE_NEWIPC, "ipc"),
            .network = obstacle_to(CLONE_NEWNET, "net"),
            .pid = obstacle_to(CLONE_NEWPID, "pid")};
}

}  // namespace stockade::library
