// Splits a container in two. The host keeps what must hold against the guest: the files and their
// read-only flags, the namespaces and the cgroup. The guest gets what is about its own kernel.
#pragma once

#include <vector>

#include "oci/extensions/prepared.hpp"
#include "runtime/vm/machine.hpp"

namespace stockade::oci::in_vm {

struct GuestMount {
    bundle::Mount mount;
    // Its source is the same destination in the host's tree, which does not exist yet.
    bool is_from_host = false;
};

struct Split {
    jail::Plan host;  // The stand-in's.
    std::vector<GuestMount> mounts;
    std::vector<jail::Device> devices;
    std::vector<std::string> added_files;  // Those that the host's extensions have mounted.
};

// Examines the sources of the binds, and throws for one that a VM cannot be given.
Split split(const Prepared& prepared);

// Throws if an extension has added to `plan` what neither side would apply.
void require_nothing_lost(const jail::Plan& plan, const bundle::Spec& spec);

// The layers that every stand-in has, on top of `namespaces`.
jail::Plan stand_in_plan(jail::Namespaces namespaces, const bundle::Spec& spec);

}  // namespace stockade::oci::in_vm
