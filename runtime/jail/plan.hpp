// The full description of a jail, decided before the first fork. A plan contains flags, masks and
// compiled filters, but no text to parse and no descriptor. An empty field changes nothing.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/landlock/ruleset.hpp"
#include "runtime/seccomp/filter.hpp"
#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/id_maps.hpp"
#include "runtime/sys/thread.hpp"

namespace stockade::jail {

using sys::IdMaps;
using sys::IdRange;

struct Namespaces {
    struct Existing {
        int type = 0;  // CLONE_NEW*
        std::string path;
    };
    struct ClockOffset {
        clockid_t clock = 0;
        std::int64_t seconds = 0;
        std::uint32_t nanoseconds = 0;
    };

    int create = 0;  // CLONE_NEW* flags
    std::vector<Existing> join;
    int enter = 0;  // For exec: the namespaces of the running jail to enter.
    IdMaps maps;
    // Root enters a user namespace with these maps after building the jail, so it owns nothing.
    IdMaps last_maps;
    std::vector<ClockOffset> clock_offsets;
};

// MOUNT_ATTR_* bits, as mount_setattr takes them.
struct MountAttributes {
    std::uint64_t set = 0;
    std::uint64_t clear = 0;
};

// An overlayfs mount. The paths are absolute, on the host.
struct Overlay {
    std::vector<std::string> lowers;  // Topmost first.
    std::string upper;
    std::string work;
    std::string selinux_label;
    bool is_volatile = false;  // Its writes need never reach the disk.
};

struct Mount {
    enum class Kind { filesystem, bind, cgroup, remount };
    struct IdMapping {
        IdMaps maps;  // Empty: the jail's user namespace.
        bool recursive = false;
    };

    Kind kind = Kind::filesystem;
    std::string origin;       // Names the entry in errors, as in "config.json: mounts[3]".
    std::string source;       // For a bind, an absolute path on the host.
    std::string destination;  // Absolute, inside the root.
    std::string type;
    std::string data;            // For mount(2), with any SELinux context.
    std::string label;           // For the root of a filesystem that takes no context in `data`.
    unsigned long flags = 0;     // MS_* for mount(2); MS_REC makes a bind recursive.
    MountAttributes attributes;  // What the options change on a bind or cgroup mount.
    // The restrictions of a bind's source that it loses, unless the kernel has locked them.
    std::uint64_t lifted_attributes = 0;
    MountAttributes recursive_attributes;    // The same for a mount and all below it.
    std::vector<unsigned long> propagation;  // MS_SHARED and the like, each perhaps with MS_REC.
    std::optional<IdMapping> id_mapping;
    bool copy_up = false;       // A tmpfs that starts with the files that it covers.
    bool inherit_mode = false;  // A tmpfs that takes the mode of the directory that it covers.
    bool copy_symlink = false;  // A bind whose source is a link makes the same link instead.
    // For a bind: this is mounted instead of the source, which is its last lower directory.
    std::optional<Overlay> overlay;
};

// One cgroup hierarchy as a `cgroup` mount shows it.
struct CgroupView {
    std::string name;  // Its folder, such as "cpu,cpuacct"; empty on a v2 host.
    std::string path;  // The host's directory of the jail's own cgroup.
};

struct Device {
    std::string path;
    mode_t mode = 0;  // Type and permissions.
    dev_t number = 0;
    uid_t uid = 0;
    gid_t gid = 0;
};

// A symbolic link to make in a minimal root.
struct Link {
    std::string path;
    std::string target;
};

// A file, folder or link that is bound onto itself, so that it cannot be removed or renamed.
struct SelfBind {
    std::string path;  // Only its last component may be a link.
    bool read_only = false;
};

struct Root {
    enum class Entry {
        pivot,
        move,    // For a host whose own root is the initial ramdisk, which cannot be pivoted.
        chroot,  // Without a mount namespace.
    };

    std::string path;  // Absolute, on the host. Empty: a new tmpfs.
    Entry entry = Entry::pivot;
    std::optional<Overlay> overlay;
    std::string mount_point;  // Where the root is put together, if not on `path` itself.
    bool read_only = false;
    unsigned long propagation = 0;
    std::vector<Mount> mounts;
    std::vector<CgroupView> cgroups;
    std::vector<Device> devices;
    bool standard_devices = false;  // /dev/null and the others of the spec, and the /dev links.
    std::vector<Link> links;
    std::vector<SelfBind> self_binds;  // Parents first.
    std::vector<std::string> read_only_paths;
    std::vector<std::string> masked_paths;
    // The supervisor has more of them. It looks for those while the children build the jail.
    bool asks_for_masks = false;
    std::string mask_data;  // Options of the tmpfs that masks a directory.
};

struct NetDevice {
    std::string host_name;
    std::string name;  // May end in "%d".
};

struct Sysctl {
    std::string path;  // Below /proc/sys, with slashes.
    std::string value;
};

struct ResourceLimit {
    std::string name;  // "RLIMIT_NOFILE"
    int resource = 0;
    std::uint64_t soft = 0;
    std::uint64_t hard = 0;
};

// Bit N of word N / 64 stands for CPU or memory node N.
using BitSet = std::vector<std::uint64_t>;

struct Scheduling {
    using Policy = sys::SchedulingPolicy;
    struct MemoryPolicy {
        int mode = 0;  // With its flags.
        BitSet nodes;
    };

    std::optional<Policy> policy;
    std::optional<int> io_priority;  // Class and level, as ioprio_set takes them.
    std::optional<MemoryPolicy> memory_policy;
    BitSet initial_cpus;  // Before the cgroup is joined.
    BitSet final_cpus;    // After it.
};

struct User {
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;
    bool keeps_groups = false;  // The caller's supplementary groups stay, in place of `groups`.
};

struct Terminal {
    unsigned short rows = 0;
    unsigned short columns = 0;
    bool keeps_redirections = false;  // It replaces only the streams that are terminals.
};

struct Program {
    std::string file;  // What to execute, if not args[0].
    std::vector<std::string> args;
    std::vector<std::string> env;  // Without HOME, it is taken from the jail's /etc/passwd.
    std::string cwd = "/";
    std::optional<Terminal> terminal;
    int preserved_descriptors = 0;      // How many after the standard three it inherits.
    std::vector<int> kept_descriptors;  // More that it inherits, by number.
    // Passed in execve's unused arguments, where a filter that blocks execve looks for it.
    std::array<std::uint64_t, 2> launch_cookie{};
};

// Says that the plan changes or omits something that was asked for. It goes into the report.
struct Note {
    std::string layer;
    std::string text;
    bool warn = true;  // Also logged as a warning.
};

struct Plan {
    Namespaces namespaces;
    std::vector<NetDevice> net_devices;
    std::optional<Root> root;
    std::string hostname;
    std::string domainname;
    std::vector<Sysctl> sysctls;
    std::string keyring;  // The name of the session keyring to join.

    std::optional<int> oom_score_adj;
    std::vector<ResourceLimit> resource_limits;
    Scheduling scheduling;
    std::optional<unsigned long> personality;
    std::optional<mode_t> umask;

    std::string apparmor_profile;
    std::string selinux_label;
    bool no_new_privs = false;
    std::vector<landlock::Ruleset> landlock;
    std::optional<User> user;
    sys::CapabilitySets capabilities;
    // In the order of loading, so each must allow the calls that load the later ones.
    std::vector<seccomp::Filter> filters;

    std::optional<Program> program;
    std::vector<Note> notes;
};

}  // namespace stockade::jail
