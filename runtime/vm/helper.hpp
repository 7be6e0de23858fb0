// QEMU and virtiofsd, each in a jail of its own inside the container's PID namespace and cgroup.
// They become children of the stand-in, so it learns how they end, and its end kills them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/jail/plan.hpp"
#include "runtime/seccomp/builtin.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::vm {

struct Helper {
    std::string path;
    std::vector<std::string> args;
    std::vector<FdRef> descriptors;  // Its 0, 1, 2 and so on.
    jail::Plan plan;                 // Without a program.
    seccomp::LaunchCookie cookie{};
    // Runs before the plan is applied, with the caller's privilege.
    std::function<void()> prepare;
};

// The way into the container's cgroups.
struct Placement {
    const sys::Process& stand_in;
    FdRef cgroup;                                    // A v2 directory to start in.
    std::function<void(const sys::Process&)> adopt;  // In the parent, if only systemd can move it.
    std::function<void()> join;                      // In the child.
};

struct StartedHelper {
    pid_t pid = 0;
    pid_t inner_pid = 0;  // In the container's PID namespace.
};

// Returns once it is executing. Throws if any layer of its jail could not be applied.
StartedHelper start_helper(const Helper& helper, const Placement& placement);

// New namespaces, and a root that contains only what loads `program`, read-only.
jail::Plan helper_plan(const std::string& program);
jail::Mount read_only_bind(std::string source, std::string destination);

// Joins the CLONE_NEW* namespaces of `process`. An ordinary user joins its user namespace too,
// which is where the privilege for that comes from.
void enter_namespaces(const sys::Process& process, int types);

}  // namespace stockade::vm
