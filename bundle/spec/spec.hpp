// config.json as runtime-spec 1.3.0 defines it for Linux. A word from a fixed list is stored as the
// kernel's number for it, and a part that the jail uses unchanged has the jail's type.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "hooks/hook.hpp"
#include "runtime/cgroup/resources.hpp"
#include "runtime/jail/plan.hpp"
#include "runtime/seccomp/profile.hpp"

namespace stockade::bundle {

// A JSON object whose keys are data, in the order of the file.
using StringMap = std::vector<std::pair<std::string, std::string>>;

struct User {
    uid_t uid = 0;
    gid_t gid = 0;
    std::optional<mode_t> umask;
    std::vector<gid_t> additional_gids;
};

// Names, not masks: an unknown one is a warning and no error.
struct Capabilities {
    std::vector<std::string> bounding;
    std::vector<std::string> effective;
    std::vector<std::string> permitted;
    std::vector<std::string> inheritable;
    std::vector<std::string> ambient;
};

struct ConsoleSize {
    unsigned short height = 0;
    unsigned short width = 0;
};

struct IoPriority {
    int io_class = 0;  // IOPRIO_CLASS_*
    int priority = 0;
};

struct CpuAffinity {
    jail::BitSet initial;
    jail::BitSet final;
};

struct Process {
    bool terminal = false;
    std::optional<ConsoleSize> console_size;
    User user;
    std::vector<std::string> args;
    std::vector<std::string> env;
    std::string cwd;
    std::optional<Capabilities> capabilities;
    std::vector<jail::ResourceLimit> rlimits;
    bool no_new_privileges = false;
    std::string apparmor_profile;
    std::string selinux_label;
    std::optional<int> oom_score_adj;
    std::optional<jail::Scheduling::Policy> scheduler;
    std::optional<IoPriority> io_priority;
    std::optional<CpuAffinity> exec_cpu_affinity;
};

struct Root {
    std::string path;  // Absolute, or relative to the bundle.
    bool readonly = false;
};

struct Mount {
    std::string destination;
    std::string type;
    std::string source;
    std::vector<std::string> options;
    jail::IdMaps mappings;
};

struct Hooks {
    std::vector<hooks::Hook> prestart;
    std::vector<hooks::Hook> create_runtime;
    std::vector<hooks::Hook> create_container;
    std::vector<hooks::Hook> start_container;
    std::vector<hooks::Hook> poststart;
    std::vector<hooks::Hook> poststop;
};

struct Namespace {
    int type = 0;      // CLONE_NEW*
    std::string path;  // Empty: a new one.
};

struct MemoryPolicy {
    int mode = 0;   // MPOL_*
    int flags = 0;  // MPOL_F_*
    jail::BitSet nodes;
};

struct Personality {
    unsigned long domain = 0;  // PER_*
    std::vector<std::string> flags;
};

struct Linux {
    std::vector<Namespace> namespaces;
    jail::IdMaps mappings;
    std::vector<jail::Namespaces::ClockOffset> time_offsets;
    std::vector<jail::Device> devices;
    std::vector<jail::NetDevice> net_devices;
    std::string cgroups_path;
    cgroup::Resources resources;
    std::optional<cgroup::IntelRdt> intel_rdt;
    std::optional<MemoryPolicy> memory_policy;
    StringMap sysctl;
    std::optional<seccomp::Profile> seccomp;
    unsigned long rootfs_propagation = 0;  // MS_*
    std::vector<std::string> masked_paths;
    std::vector<std::string> readonly_paths;
    std::string mount_label;
    std::optional<Personality> personality;

    // The entry for a CLONE_NEW* type, or null if the container shares the runtime's namespace.
    const Namespace* find_namespace(int type) const {
        for (const Namespace& each : namespaces) {
            if (each.type == type) return &each;
        }
        return nullptr;
    }
    bool has_namespace(int type) const { return find_namespace(type) != nullptr; }
    bool creates_namespace(int type) const {
        const Namespace* found = find_namespace(type);
        return found != nullptr && found->path.empty();
    }
};

// The parts of the `vm` object that a micro-VM can have. The others are refused when they are read.
struct Vm {
    std::string hypervisor;  // These three are paths on the host, or empty.
    std::string kernel;
    std::string initrd;
    std::vector<std::string> kernel_parameters;
    std::optional<std::uint32_t> vcpus;
    std::optional<std::uint64_t> memory;
};

struct Spec {
    std::string version;
    std::optional<Process> process;  // Without one, a container can be created but not started.
    Root root;
    std::string hostname;
    std::string domainname;
    std::vector<Mount> mounts;
    Hooks hooks;
    StringMap annotations;
    Linux linux;
    std::optional<Vm> vm;
};

}  // namespace stockade::bundle
