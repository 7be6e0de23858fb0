// The executor whose containers are processes of the host's kernel.
#pragma once

#include <memory>

#include "oci/executor/executor.hpp"

namespace stockade::oci::native {

extern const Executor executor;

Fd create(const Settings& settings, const CreateRequest& request, Prepared& prepared,
          Container& container);
int exec(const Container& container, const ExecRequest& request, const PreparedExec& prepared);

// For another executor's processes on the host: these tie a jail to the container's cgroup, state,
// extensions and hooks.
std::unique_ptr<jail::Supervision> supervise_init(const Prepared& prepared, Container& container);
std::unique_ptr<jail::Supervision> supervise_exec(const Container& container,
                                                  const PreparedExec& prepared);
jail::Barrier make_barrier(const Folder& folder);

}  // namespace stockade::oci::native
