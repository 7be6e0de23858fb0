// The executor whose containers are processes of the host's kernel.
#pragma once

#include "oci/executor/executor.hpp"

namespace stockade::oci::native {

extern const Executor executor;

Fd create(const Settings& settings, const CreateRequest& request, Prepared& prepared,
          Container& container);
int exec(const Container& container, const ExecRequest& request, const PreparedExec& prepared);

}  // namespace stockade::oci::native
