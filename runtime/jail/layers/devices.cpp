#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "runtime/jail/layers/building.hpp"
#include "runtime/jail/layers/layers.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/terminal.hpp"

namespace stockade::jail::layers {
namespace {

struct StandardDevice {
    const char* path;
    unsigned major;
    unsigned minor;
};
constexpr StandardDevice standard_devices[] = {{"/dev/null", 1, 3},    {"/dev/zero", 1, 5},
                                               {"/dev/full", 1, 7},    {"/dev/random", 1, 8},
                                               {"/dev/urandom", 1, 9}, {"/dev/tty", 5, 0}};

constexpr std::pair<const char*, const char*> standard_links[] = {{"fd", "/proc/self/fd"},
                                                                  {"stdin", "/proc/self/fd/0"},
                                                                  {"stdout", "/proc/self/fd/1"},
                                                                  {"stderr", "/proc/self/fd/2"}};

bool is_device(const struct stat& status, const Device& device) {
    return (status.st_mode & S_IFMT) == (device.mode & S_IFMT) &&
           (S_ISFIFO(device.mode) || status.st_rdev == device.number);
}

// Opens `name` without following a link. If it is missing, it is made as an empty file.
Fd open_placeholder(FdRef dir, const std::string& name) {
    if (!sys::status_at(dir, name)) {
        sys::check(::mknodat(dir.get(), name.c_str(), S_IFREG | 0600, 0), "make '{}'", name);
    }
    return sys::open_at(dir, name, O_PATH | O_NOFOLLOW);
}

// A user namespace may not make device nodes, so it gets the host's.
void bind_host_device(const Context& context, const Device& device, FdRef dir,
                      const std::string& name) {
    const std::string by_number =
        fmt::format("/dev/{}/{}:{}", S_ISBLK(device.mode) ? "block" : "char", major(device.number),
                    minor(device.number));
    for (const std::string& path : {device.path, by_number}) {
        if (::access(path.c_str(), F_OK) < 0 && errno == ENOENT) continue;
        const Fd tree = clone_host_path(context, path, sys::Depth::single);
        const struct stat node = sys::status_of(tree);
        if (!is_device(node, device)) continue;
        // Its owner could change the mode of the host's node. Reading and writing still work.
        if (node.st_uid == ::geteuid())
            sys::set_mount_attributes(tree, MOUNT_ATTR_RDONLY, 0, sys::Depth::single);
        sys::attach_tree(tree, open_placeholder(dir, name));
        return;
    }
    throw Error("we may not make the node, and the host has no such device at that path");
}

// If the image has another file at the path of a standard device, the device is mounted over it.
// At the path of a configured device that is an error, as the spec demands.
void make_device(const Context& context, const Device& device, FdRef dir, bool standard) {
    const std::string name = sys::base_name(device.path);
    if (::mknodat(dir.get(), name.c_str(), device.mode, device.number) == 0) {
        if (standard) return;
        sys::check(::fchownat(dir.get(), name.c_str(), device.uid, device.gid, AT_SYMLINK_NOFOLLOW),
                   "set the owner");
        return;
    }
    if (errno == EEXIST) {
        const struct stat existing = sys::status_at(dir, name).value();
        if (is_device(existing, device)) return;
        // A file that the config has mounted there is kept.
        if (sys::is_mount_root(open_placeholder(dir, name))) return;
        const bool placeholder = S_ISREG(existing.st_mode) && existing.st_size == 0;
        if (!standard && !placeholder) throw Error("another file is there already");
    } else if (errno != EPERM) {
        throw SysError(errno, "make the node");
    }
    bind_host_device(context, device, dir, name);
}

void make_link(FdRef dev, const char* name, const char* target) {
    if (::symlinkat(target, dev.get(), name) < 0 && errno != EEXIST) {
        throw SysError(errno, "link '/dev/{}'", name);
    }
}

void make_standard_devices(const Root& root, const Context& context) {
    const Fd dev = sys::make_directories_in_root(context.root, "/dev");
    for (const StandardDevice& each : standard_devices) {
        if (std::ranges::find(root.devices, each.path, &Device::path) != root.devices.end())
            continue;
        const Device device{each.path, S_IFCHR | 0666, makedev(each.major, each.minor)};
        in_context(each.path, [&] { make_device(context, device, dev, true); });
    }
    for (const auto& [name, target] : standard_links) make_link(dev, name, target);
    // Only the image's own node is replaced. One on another mount may be the host's.
    if (const auto existing = sys::status_at(dev, "ptmx");
        existing && !S_ISLNK(existing->st_mode)) {
        if (sys::mount_id(open_placeholder(dev, "ptmx")) != sys::mount_id(context.root)) return;
        sys::remove_file(dev, "ptmx");
    }
    make_link(dev, "ptmx", "pts/ptmx");
}

void make_devices(const Plan& plan, Context& context) {
    const Root& root = *plan.root;
    const ExactModes exact_modes;
    for (const Device& device : root.devices) {
        if (device.path == "/dev/ptmx") continue;
        in_context("linux.devices: " + device.path, [&] {
            const Fd dir = sys::make_directories_in_root(context.root, sys::parent_of(device.path));
            make_device(context, device, dir, false);
        });
    }
    if (root.standard_devices) make_standard_devices(root, context);
}

// Through a descriptor of the host's /dev/null, the jail could change that node's mode or owner.
void reopen_null_streams(const Plan&, Context& context) {
    Fd null;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
        const struct stat stream = sys::status_of(FdRef(fd));
        if (!S_ISCHR(stream.st_mode) || stream.st_rdev != makedev(1, 3)) continue;
        if (!null) {
            const Fd place = find_null_device(context);
            const std::string path = fmt::format("self/fd/{}", place.get());
            if (place) null = Fd(::openat(context.proc.get(), path.c_str(), O_RDWR | O_CLOEXEC));
            if (!null) return context.skip(null_streams.name, "the root has no usable /dev/null");
        }
        sys::check(::dup2(null.get(), fd), "reopen /dev/null");
    }
}

void attach_terminal(const Plan& plan, Context& context) {
    const Terminal& wanted = *plan.program->terminal;
    const sys::Pseudoterminal pty = sys::open_pseudoterminal(context.proc, context.root);
    if (wanted.rows != 0 || wanted.columns != 0)
        sys::set_terminal_size(pty.master, wanted.rows, wanted.columns);
    if (plan.root) {
        const Fd dev = sys::open_in_root(context.root, "/dev", O_PATH | O_DIRECTORY);
        sys::attach_tree(sys::clone_tree(pty.peer, "", sys::Depth::single),
                         open_placeholder(dev, "console"));
    }
    if (plan.user) {
        sys::check(::fchown(pty.peer.get(), plan.user->uid, static_cast<gid_t>(-1)),
                   "give the terminal to user {}", plan.user->uid);
    }
    sys::check(::ioctl(pty.peer.get(), TIOCSCTTY, 0), "take the terminal");
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
        if (wanted.keeps_redirections && ::isatty(fd) == 0) continue;
        sys::check(::dup2(pty.peer.get(), fd), "attach the terminal");
    }
    context.supervisor.send(Message::Kind::terminal, 0, {}, pty.master);
}

}  // namespace

constexpr Layer devices{"devices",
                        [](const Plan& plan) {
                            return plan.root &&
                                   (plan.root->standard_devices || !plan.root->devices.empty());
                        },
                        make_devices};

constexpr Layer null_streams{"null-streams", inherits_streams, reopen_null_streams};

constexpr Layer terminal{"terminal",
                         [](const Plan& plan) { return plan.program && plan.program->terminal; },
                         attach_terminal};

}  // namespace stockade::jail::layers
