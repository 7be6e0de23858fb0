// A container's part in the egress policy of its network namespace. The first container brings the
// firewall and the proxy, later ones join, and the last to be deleted takes both away.
#pragma once

#include "oci/extensions/policies.hpp"
#include "oci/state/container.hpp"
#include "runtime/egress/launch.hpp"
#include "runtime/jail/plan.hpp"

namespace stockade::oci {

// What create has decided.
struct EgressPlan {
    bool is_guarded = false;  // By a policy of its own, the floor, or the namespace that it joins.
    std::string netns_path;   // Empty if the namespace is new.
    egress::Launch launch;
    std::string log;
    std::vector<std::string> variables;
    bool may_share = false;  // The operator allows a policy where other containers already run.
};

// Checks the policies and their grants, and changes `plan` to suit. It makes nothing.
EgressPlan plan_egress(const std::string& root, const std::string& id, const bundle::Spec& spec,
                       const Policies& policies, jail::Plan& plan);

// Before the container's first process, once `root` has its snapshot: the files that it mounts.
void write_egress_files(const EgressPlan& egress, const Container& container,
                        const jail::Root& root);
// Once that process has its namespaces, and before any hook runs.
void attach_egress(const EgressPlan& egress, const cgroup::Request& container_cgroup,
                   const Container& container, const sys::Process& init);

// Throws if the container has a policy and its firewall is gone.
void require_firewall(const Container& container);
// The same, and gives a later process the restrictions and variables of the first.
void restrict_exec(const Container& container, jail::Plan& plan);

struct EgressStatus {
    std::string policy;
    std::string floor;
    std::string log;
    bool has_firewall = false;
    pid_t proxy = 0;  // 0: it has died.
};
// Of a container whose first process is alive. Nothing if it has no policy.
std::optional<EgressStatus> egress_status(const Container& container);

// Once the container's processes have ended, however far create got.
void release_egress(const Container& container);

}  // namespace stockade::oci
