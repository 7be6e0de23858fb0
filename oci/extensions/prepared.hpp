#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bundle/spec/spec.hpp"
#include "oci/extensions/policies.hpp"
#include "oci/extensions/setup.hpp"
#include "oci/state/record.hpp"
#include "runtime/jail/plan.hpp"

namespace stockade::vm {
struct Machine;
}

namespace stockade::oci {

// Every decision about a new container. Nothing of it exists yet.
struct Prepared {
    std::string folder;  // Where its state will be.
    std::string source;  // Names the config in errors.
    std::string config_text;
    bundle::Spec spec;
    policy::OperatorFile operator_file;
    Policies policies;
    cgroup::Request cgroup;
    Record record;
    jail::Plan plan;
    Setups setups;
    std::shared_ptr<const vm::Machine> machine;  // Null unless it runs in a VM.
    // CRIU's images, if an extension has saved processes that take the program's place.
    std::string saved_memory;
};

}  // namespace stockade::oci
