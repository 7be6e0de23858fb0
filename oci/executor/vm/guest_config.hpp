// The documents from which the guest's own runtime makes the container and its later processes.
// They are configs, not plans, since the guest compiles them against its own kernel.
#pragma once

#include <string>
#include <vector>

#include "oci/executor/vm/split.hpp"

namespace stockade::oci::in_vm {

// The payload of the request that creates the container. `env` is the program's, with what the
// host's extensions have added. The binds' sources are looked up in the root of `stand_in`.
std::string encode_creation(const Prepared& prepared, const Split& split,
                            const std::vector<std::string>& env, const sys::Process& stand_in);

// As `exec --process` takes it, without the host's security labels.
std::string encode_process(const bundle::Process& process, const std::vector<std::string>& env);

// The result of vm::guest_limits(), as `update --resources` takes it.
std::string encode_limits(const cgroup::Resources& limits);

}  // namespace stockade::oci::in_vm
