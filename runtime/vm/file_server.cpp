#include "runtime/vm/file_server.hpp"

#include <linux/audit.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/mount.hpp"
#include "runtime/sys/mount_table.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::vm {
namespace {

// Debian 13 has the Rust server in the first place, and Debian 12 QEMU's own in the second.
constexpr const char* usual_places[] = {"/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd",
                                        "/usr/lib/virtiofsd"};

// Where the container's tree is mounted in a private namespace, so that the jail can bind it from
// a path. Any folder would do that every host has and the server does not need.
constexpr const char* staging_point = "/sys";

constexpr std::string_view kernel_filesystems =
    "autofs binfmt_misc bpf cgroup cgroup2 configfs debugfs devpts devtmpfs efivarfs fusectl nfsd "
    "proc pstore resctrl rpc_pipefs securityfs selinuxfs sysfs tracefs";

// A volume may contain a socket of the host, to which even a read-only mount lets root connect.
seccomp::Filter no_connections(const seccomp::LaunchCookie& cookie) {
    using seccomp::Action;
    using seccomp::Operator;
    seccomp::Profile profile{
        .default_action = Action::allow,
        .syscalls = {{{"execve"},
                      Action::allow,
                      {},
                      {{3, Operator::equal, cookie[0]}, {4, Operator::equal, cookie[1]}}},
                     {{"execve", "execveat", "connect", "socket", "socketcall", "socketpair"},
                      Action::error}}};
    profile.architectures = {AUDIT_ARCH_I386};
    return {.name = "file-server", .program = seccomp::assemble(profile)};
}

// A mount can be copied only from inside its namespace.
void stage_tree(const sys::Process& stand_in) {
    sys::check(::unshare(CLONE_NEWNS), "make a mount namespace");
    sys::set_propagation(sys::open_at(FdRef::cwd(), "/", O_PATH), MS_PRIVATE | MS_REC);
    const Fd own = sys::open_at(FdRef::cwd(), "/proc/self/ns/mnt", O_RDONLY);
    sys::check(::setns(stand_in.pidfd().get(), CLONE_NEWNS), "enter the container");
    const Fd tree = sys::clone_tree(FdRef::cwd(), "/", sys::Depth::recursive);
    sys::check(::setns(own.get(), CLONE_NEWNS), "leave the container");
    sys::attach_tree(tree, sys::open_at(FdRef::cwd(), staging_point, O_PATH));
    sys::set_propagation(tree, MS_PRIVATE | MS_REC);
}

}  // namespace

std::string find_file_server(const std::string& configured) {
    if (!configured.empty()) {
        sys::check(::access(configured.c_str(), X_OK), "vm.virtiofsd: run '{}'", configured);
        return sys::real_path(configured);
    }
    for (const char* path : usual_places) {
        if (::access(path, X_OK) == 0) return sys::real_path(path);
    }
    throw Error(
        "a VM needs virtiofsd, from the virtiofsd package, or on Debian 12 from "
        "qemu-system-common");
}

sys::CapabilityMask file_server_capabilities() {
    sys::CapabilityMask mask = 0;
    for (const int number : {CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_SETGID,
                             CAP_SETUID, CAP_SETFCAP}) {
        mask |= sys::capability_bit(number);
    }
    return mask;
}

Helper file_server_helper(const std::string& program, const sys::Process& stand_in, FdRef no_input,
                          FdRef log, FdRef listener) {
    // Both servers take these options.
    Helper helper{.path = program,
                  .args = {program, "--fd=3", "--rlimit-nofile=0", "-o",
                           // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): one long option.
                           "source=/tree,sandbox=chroot,cache=auto,xattr,announce_submounts,"
                           "modcaps=-mknod"},
                  .descriptors = {no_input, log, log, listener},
                  .plan = helper_plan(program),
                  .prepare = [&stand_in] { stage_tree(stand_in); }};
    jail::Plan& plan = helper.plan;
    plan.namespaces.join.push_back(
        {CLONE_NEWUSER, fmt::format("/proc/{}/ns/user", stand_in.pid())});
    plan.user = {0, 0};
    sys::CapabilitySets& sets = plan.capabilities;
    // The server drops these two once it has entered the tree.
    sets.bounding = file_server_capabilities() | sys::capability_bit(CAP_SYS_CHROOT) |
                    sys::capability_bit(CAP_SETPCAP);
    sets.effective = sets.permitted = sets.bounding;
    plan.filters.push_back(seccomp::builtin_filter(
        seccomp::Builtin::ordinary,
        {.extra_syscalls = {"chroot", "unshare"}, .only_unix_sockets = true}));

    helper.cookie = seccomp::random_cookie();
    plan.filters.push_back(no_connections(helper.cookie));

    // It keeps a descriptor for each file that the guest has in its caches.
    rlimit files{};
    sys::check(::getrlimit(RLIMIT_NOFILE, &files), "read the limit on open files");
    plan.resource_limits.push_back(
        {"RLIMIT_NOFILE", RLIMIT_NOFILE, files.rlim_max, files.rlim_max});

    std::vector<jail::Mount>& mounts = plan.root.value().mounts;
    mounts.push_back({.kind = jail::Mount::Kind::bind,
                      .origin = "the container's tree",
                      .source = staging_point,
                      .destination = "/tree",
                      .flags = MS_REC,
                      .recursive_attributes = {.set = MOUNT_ATTR_NODEV}});
    // It keeps /proc/self/fd open to reopen files, and from there ".." must lead to no other
    // process.
    for (const char* path : {"/proc/self", "/proc/sys/fs/file-max", "/proc/sys/fs/nr_open"}) {
        mounts.push_back(read_only_bind(path, path));
    }
    return helper;
}

void require_servable_tree(const sys::Process& stand_in) {
    const auto refused = text::words(kernel_filesystems);
    const std::string table =
        sys::read_file(FdRef::cwd(), fmt::format("/proc/{}/mountinfo", stand_in.pid()));
    for (const sys::MountInfo& mount : sys::parse_mount_table(table)) {
        if (std::ranges::find(refused, mount.type) == refused.end()) continue;
        throw Error("a VM cannot be given the host's {}, which a bind brings to '{}'", mount.type,
                    mount.mount_point);
    }
}

}  // namespace stockade::vm
