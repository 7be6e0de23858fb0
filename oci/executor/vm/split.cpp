#include "oci/executor/vm/split.hpp"

#include <linux/magic.h>
#include <sched.h>
#include <sys/mount.h>

#include <algorithm>

#include "bundle/spec/mount_options.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/guest/layout.hpp"
#include "runtime/vm/helper.hpp"
#include "runtime/vm/ids.hpp"
#include "runtime/vm/stand_in.hpp"

namespace stockade::oci::in_vm {
namespace {

using Kind = jail::Mount::Kind;

// Filesystems that the kernel makes up or keeps in memory. Any other is mounted on the host, where
// its source is.
constexpr std::string_view guest_filesystems =
    "binfmt_misc bpf cgroup cgroup2 debugfs devpts devtmpfs hugetlbfs mqueue proc ramfs securityfs "
    "sysfs tmpfs tracefs";

// The guest's runtime reports on these layers itself, for its own kernel.
constexpr std::string_view guest_notes[] = {"capabilities", "devices", "personality", "seccomp"};

bool is_for_guest(const jail::Mount& mount) {
    if (mount.kind != Kind::filesystem) return mount.kind == Kind::cgroup;
    return std::ranges::count(text::words(guest_filesystems), mount.type) > 0;
}

// An empty tmpfs on the host, where the guest will mount a filesystem of its own. It provides the
// mount point in a read-only root, and room for those of later binds below it. For a tmpfs it has
// the same options, since the guest may copy its mode and its files from here.
jail::Mount placeholder_for(const jail::Mount& mount) {
    jail::Mount placeholder{.origin = mount.origin,
                            .source = "tmpfs",
                            .destination = mount.destination,
                            .type = "tmpfs",
                            .data = "mode=755",
                            .flags = MS_RDONLY | MS_NOSUID | MS_NOEXEC};
    if (mount.type == "tmpfs") {
        placeholder.data = mount.data;
        placeholder.copy_up = mount.copy_up;
        placeholder.inherit_mode = mount.inherit_mode;
    }
    return placeholder;
}

bundle::Mount for_guest(bundle::Mount mount) {
    // The guest has no SELinux policy.
    std::erase_if(mount.options,
                  [](const std::string& word) { return word.starts_with("context="); });
    return mount;
}

class Splitter {
public:
    explicit Splitter(const Prepared& prepared) : prepared_(prepared) {}

    void add(size_t index) {
        const jail::Mount& mount = prepared_.plan.root.value().mounts[index];
        const bool is_configured = index < prepared_.spec.mounts.size();
        if (is_configured && is_for_guest(mount)) {
            return add_to_guest(mount, for_guest(prepared_.spec.mounts[index]));
        }
        if (mount.kind == Kind::remount) {
            if (std::ranges::count(of_guest_, mount.destination) == 0) {
                throw Error("a VM can remount only a filesystem of its own, such as a tmpfs");
            }
            return guest.push_back({for_guest(prepared_.spec.mounts.at(index))});
        }
        if (mount.kind == Kind::bind && replace_bind(mount)) return;
        add_to_host(mount);
        if (!is_configured) added_files.push_back(mount.destination);
    }

    void add_to_guest(const jail::Mount& planned, bundle::Mount mount) {
        host.push_back(placeholder_for(planned));
        guest.push_back({std::move(mount)});
        of_guest_.push_back(planned.destination);
    }

    std::vector<jail::Mount> host;
    std::vector<GuestMount> guest;
    std::vector<jail::Device> devices;
    std::vector<std::string> added_files;

private:
    void add_to_host(jail::Mount mount) {
        jail::Mount bind = mount;
        bind.kind = Kind::bind;
        bind.id_mapping.reset();
        bind.copy_up = false;
        if (mount.kind == Kind::filesystem && (mount.flags & MS_RDONLY) != 0) {
            bind.attributes.set |= MOUNT_ATTR_RDONLY;
        }
        std::vector<std::string> options = bundle::name_mount_options(bind);
        options.emplace_back("rbind");
        guest.push_back({{.destination = mount.destination, .options = std::move(options)}, true});
        // The guest's mounts never reach the host, and the file server must be able to copy these.
        mount.propagation.clear();
        host.push_back(std::move(mount));
    }

    // Rootless engines bind the host's /sys, /dev/null and the like, for which the guest uses its
    // own. Returns whether this bind is one of those.
    bool replace_bind(const jail::Mount& mount) {
        if (mount.destination == "/run/notify" && !prepared_.record.notify_socket.empty()) {
            add_to_guest(mount,
                         {mount.destination, "bind", vm::guest::readiness_folder, {"bind", "ro"}});
            return true;
        }
        const Fd source(::open(mount.source.c_str(), O_PATH | O_CLOEXEC));
        // A missing source is reported when it is mounted.
        if (!source) return false;
        const struct stat status = sys::status_of(source);
        if (S_ISSOCK(status.st_mode) || S_ISFIFO(status.st_mode)) {
            throw Error("a VM cannot be given the host's {} '{}'",
                        S_ISSOCK(status.st_mode) ? "socket" : "FIFO", mount.source);
        }
        if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
            if (!vm::guest::has_own_device(status.st_mode, status.st_rdev)) {
                throw Error("a VM cannot be given the host's device '{}'", mount.source);
            }
            add_device(mount, status);
            return true;
        }
        const long type = sys::filesystem_type(source);
        const char* own = nullptr;
        if (mount.destination == "/sys" && type == SYSFS_MAGIC) own = "sysfs";
        if (mount.destination == "/sys/fs/cgroup" && mount.source == "/sys/fs/cgroup")
            own = "cgroup";
        if (mount.destination == "/dev/mqueue" && mount.source == "/dev/mqueue") own = "mqueue";
        if (own == nullptr) return false;
        std::vector<std::string> options{"nosuid", "noexec", "nodev"};
        if ((mount.attributes.set & MOUNT_ATTR_RDONLY) != 0) options.emplace_back("ro");
        add_to_guest(mount, {mount.destination, own, own, std::move(options)});
        return true;
    }

    void add_device(const jail::Mount& mount, const struct stat& status) {
        if (sys::is_within(mount.destination, "/dev")) {
            return devices.push_back({mount.destination, status.st_mode, status.st_rdev});
        }
        // A bind of /dev/null hides a file. That must hold on the host too.
        host.push_back(mount);
        guest.push_back({{mount.destination, "bind", mount.source, {"bind"}}});
    }

    const Prepared& prepared_;
    std::vector<std::string> of_guest_;
};

bool is_of_kernel(const std::string& path) {
    const std::string clean = sys::clean_path(path);
    return sys::is_within(clean, "/proc") || sys::is_within(clean, "/sys") ||
           sys::is_within(clean, "/dev");
}

}  // namespace

void require_nothing_lost(const jail::Plan& plan, const bundle::Spec& spec) {
    if (plan.program && plan.program->preserved_descriptors > 0) {
        throw Error("a VM cannot be passed descriptors, by --preserve-fds or socket activation");
    }
    if (!plan.landlock.empty() || plan.filters.size() > (spec.linux.seccomp ? 1U : 0U)) {
        throw Error("an extension confines the process in a way that does not reach into a VM");
    }
}

jail::Plan stand_in_plan(jail::Namespaces namespaces, const bundle::Spec& spec) {
    jail::Plan plan{.namespaces = std::move(namespaces), .no_new_privs = true};
    const jail::IdMaps maps =
        spec.linux.has_namespace(CLONE_NEWUSER) ? spec.linux.mappings : vm::own_id_maps();
    // An ordinary user can neither examine nor enter a process that has one of its other ids.
    if (vm::has_unprivileged_id(maps) && ::geteuid() == 0) {
        plan.user = {vm::unprivileged_id, vm::unprivileged_id};
    }
    plan.filters.push_back(vm::stand_in_filter());
    return plan;
}

Split split(const Prepared& prepared) {
    const jail::Plan& whole = prepared.plan;
    require_nothing_lost(whole, prepared.spec);
    jail::Root root = whole.root.value();
    Splitter splitter(prepared);
    // The file server makes no device node, so the guest's /dev cannot be in the root.
    if (std::ranges::count(root.mounts, "/dev", &jail::Mount::destination) == 0) {
        splitter.add_to_guest({.origin = "the VM's /dev", .destination = "/dev"},
                              {"/dev", "tmpfs", "tmpfs", {"nosuid", "mode=755"}});
    }
    for (size_t i = 0; i < root.mounts.size(); ++i) {
        const jail::Mount& mount = root.mounts[i];
        in_context(fmt::format("{} on '{}'", mount.origin, mount.destination),
                   [&] { splitter.add(i); });
    }

    root.mounts = std::move(splitter.host);
    root.mounts.push_back(
        vm::read_only_bind(prepared.machine->kernel.modules, vm::guest::modules_in_tree));
    // What the host mounted later would be served unchecked, and without the read-only flags.
    root.propagation = MS_PRIVATE | MS_REC;
    root.cgroups.clear();
    root.standard_devices = false;
    root.devices.clear();
    std::erase_if(root.read_only_paths, is_of_kernel);
    std::erase_if(root.masked_paths, is_of_kernel);
    if (!root.masked_paths.empty())
        root.devices.push_back({"/dev/null", S_IFCHR | 0666, makedev(1, 3)});

    jail::Namespaces namespaces = whole.namespaces;
    namespaces.create &= ~CLONE_NEWTIME;
    namespaces.clock_offsets.clear();
    Split result{.host = stand_in_plan(std::move(namespaces), prepared.spec),
                 .mounts = std::move(splitter.guest),
                 .devices = prepared.spec.linux.devices,
                 .added_files = std::move(splitter.added_files)};
    result.devices.insert(result.devices.end(), splitter.devices.begin(), splitter.devices.end());
    jail::Plan& host = result.host;
    host.root = std::move(root);
    host.hostname = whole.hostname;
    host.oom_score_adj = whole.oom_score_adj;
    std::ranges::copy_if(whole.notes, std::back_inserter(host.notes), [](const jail::Note& note) {
        return std::ranges::count(guest_notes, note.layer) == 0;
    });
    return result;
}

}  // namespace stockade::oci::in_vm
