#include "oci/reports/doctor.hpp"

#include <linux/kvm.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

#include <algorithm>

#include "oci/checkpoint/dump.hpp"
#include "oci/extensions/extension.hpp"
#include "oci/reports/engines.hpp"
#include "runtime/cgroup/host.hpp"
#include "runtime/library/obstacles.hpp"
#include "runtime/seccomp/builtin.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/passwd.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/thread.hpp"

namespace stockade::oci {
namespace {

using enum Diagnosis::State;
using Diagnoses = std::vector<Diagnosis>;

Diagnosis lacking(Diagnosis::State state, std::string detail, std::string cure) {
    return {.state = state, .detail = std::move(detail), .cure = std::move(cure)};
}

std::string user_name() {
    const std::string passwd = sys::read_file_if_exists(FdRef::cwd(), "/etc/passwd").value_or("");
    return sys::find_user_name(passwd, ::geteuid()).value_or(std::to_string(::geteuid()));
}

Diagnosis try_kernel(const Settings&) {
    utsname system{};
    sys::check(::uname(&system), "ask for the kernel's version");
    // mount_setattr is the newest call that we cannot do without.
    if (::mount_setattr(-1, "", 0, nullptr, 0) < 0 && errno == ENOSYS) {
        return Diagnosis::broken(fmt::format("Linux {} has no mount_setattr", system.release),
                                 "boot Linux 5.12 or later");
    }
    return Diagnosis::ok(fmt::format("Linux {}", system.release));
}

Diagnosis try_seccomp(const Settings&) {
    const std::string failure = sys::failure_in_child([] {
        sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
        sys::load_seccomp_filter(seccomp::builtin_filter(seccomp::Builtin::ordinary).program, 0);
        if (::unshare(0) == 0) throw Error("a filter has no effect");
    });
    if (failure.empty()) return Diagnosis::ok("a filter blocks what it should");
    return Diagnosis::broken(failure, "boot a kernel with CONFIG_SECCOMP_FILTER");
}

// A container's cgroup goes below our own, or comes from the user's service manager.
Diagnosis try_cgroups(const Settings&) {
    const std::vector<cgroup::Hierarchy> hierarchies = cgroup::find_hierarchies();
    if (hierarchies.empty()) {
        return lacking(sys::is_host_root() ? broken : missing, "no cgroup filesystem is mounted",
                       "mount -t cgroup2 none /sys/fs/cgroup");
    }
    const bool v2 = hierarchies.front().name.empty();
    const std::string version = v2 ? "v2" : "v1";
    const auto writable = [](const cgroup::Hierarchy& hierarchy) {
        return cgroup::may_create(cgroup::own_directory(hierarchy) + "/stockade");
    };
    const bool ours = std::ranges::all_of(hierarchies, writable);
    if (sys::is_host_root()) {
        if (ours) return Diagnosis::ok(version);
        return Diagnosis::broken(version + ", read-only", "mount -o remount,rw /sys/fs/cgroup");
    }
    if (!v2) {
        if (ours) return Diagnosis::ok("v1, delegated");
        return Diagnosis::missing("v1 has no delegation, so rootless containers get no limits",
                                  "boot with systemd.unified_cgroup_hierarchy=1");
    }
    const std::string manager = fmt::format("{0}/user.slice/user-{1}.slice/user@{1}.service",
                                            cgroup::standard_mount, ::getuid());
    const bool has_manager = cgroup::may_create(manager + "/stockade");
    if (!has_manager && !ours) {
        return Diagnosis::missing("v2 with no delegation, so rootless containers get no limits",
                                  "sudo loginctl enable-linger " + user_name());
    }
    const std::string folder = has_manager ? manager : cgroup::own_directory(hierarchies.front());
    const std::string controllers = sys::read_file(FdRef::cwd(), folder + "/cgroup.controllers");
    const auto names = text::words(controllers);
    const std::string detail =
        "v2, delegated: " + (names.empty() ? "none" : text::join(names, " "));
    for (const std::string_view needed : {"cpu", "memory", "pids"}) {
        if (std::ranges::count(names, needed) != 0) continue;
        return Diagnosis::missing(
            detail,
            "sudo systemctl edit user@.service, and add [Service] Delegate=cpu cpuset "
            "io memory pids");
    }
    return Diagnosis::ok(detail);
}

bool has_range(const std::string& path, const std::string& name) {
    const std::string ranges = sys::read_file_if_exists(FdRef::cwd(), path).value_or("");
    return text::value_after(ranges, name + ":") ||
           text::value_after(ranges, fmt::format("{}:", ::geteuid()));
}

Diagnosis try_id_ranges(const Settings&) {
    for (const char* program : {"newuidmap", "newgidmap"}) {
        if (sys::find_program(program)) continue;
        return Diagnosis::missing(
            fmt::format("no {}, so a rootless container has one user", program),
            "sudo apt install uidmap");
    }
    if (::geteuid() == 0) return Diagnosis::ok("installed");
    const std::string name = user_name();
    if (has_range("/etc/subuid", name) && has_range("/etc/subgid", name)) {
        return Diagnosis::ok("installed, with ranges for " + name);
    }
    return Diagnosis::missing(
        fmt::format("/etc/subuid or /etc/subgid has no range for {}", name),
        "sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 " + name);
}

Diagnosis try_kvm(const Settings&) {
    const Fd kvm(::open("/dev/kvm", O_RDWR | O_CLOEXEC));
    if (kvm && ::ioctl(kvm.get(), KVM_GET_API_VERSION, 0) == KVM_API_VERSION)
        return Diagnosis::ok("/dev/kvm");
    const int failure = errno;
    return Diagnosis::missing("/dev/kvm: " + describe_errno(failure),
                              failure == EACCES
                                  ? "sudo usermod -aG kvm " + user_name()
                                  : "sudo modprobe kvm_intel || sudo modprobe kvm_amd");
}

Diagnosis try_operator_config(const Settings& settings) {
    const policy::OperatorFile file = current_operator_file(settings);
    const policy::OperatorConfig config = decode_config(file);
    for (const Extension* extension : all_extensions()) {
        if (extension->try_config != nullptr) extension->try_config(config);
    }
    return Diagnosis::ok(file.content.empty() ? "none at " + file.path : file.path);
}

constexpr Check checks[] = {
    {"seccomp", try_seccomp},
    {"cgroups", try_cgroups},
    {"newuidmap", try_id_ranges},
    {"kvm", try_kvm},
    {"criu", try_criu},
    {"operator-config", try_operator_config, "mend that file, or remove it"},
};

void run_check(Diagnoses& diagnoses, const Check& check, const Settings& settings) {
    try {
        diagnoses.push_back(check.run(settings));
    } catch (const Error& error) {
        diagnoses.push_back(Diagnosis::broken(error.what(), check.cure_for_error));
    }
    diagnoses.back().name = check.name;
}

void try_namespaces(Diagnoses& diagnoses) {
    const library::Obstacles obstacles = library::find_obstacles();
    const auto add = [&](const char* name, const std::string& obstacle, Diagnosis::State state) {
        const size_t end = obstacle.find("; ");
        diagnoses.push_back(
            obstacle.empty() ? Diagnosis::ok("")
                             : lacking(state, obstacle.substr(0, end), obstacle.substr(end + 2)));
        diagnoses.back().name = name;
    };
    add("user-namespace", obstacles.user, library::needs_user_namespace() ? broken : missing);
    add("mount-namespace", obstacles.mount, broken);
    add("pid-namespace", obstacles.pid, broken);
    add("ipc-namespace", obstacles.ipc, broken);
    add("network-namespace", obstacles.network, broken);
}

}  // namespace

Diagnoses diagnose(const Settings& settings) {
    Diagnoses diagnoses;
    run_check(diagnoses, {"kernel", try_kernel}, settings);
    try_namespaces(diagnoses);
    for (const Check& check : checks) run_check(diagnoses, check, settings);
    for (const Extension* extension : all_extensions()) {
        if (extension->doctor.run != nullptr) run_check(diagnoses, extension->doctor, settings);
    }
    for (Diagnosis& found : examine_engines()) diagnoses.push_back(std::move(found));
    return diagnoses;
}

}  // namespace stockade::oci
