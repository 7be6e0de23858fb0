// The executor whose containers run in a micro-VM. On the host each is a native container without
// a program: a stand-in, and the two helpers that are its children.
#pragma once

#include "oci/executor/executor.hpp"

namespace stockade::oci::in_vm {

extern const Executor executor;

Fd create(const Settings& settings, const CreateRequest& request, Prepared& prepared,
          Container& container);
int exec(const Container& container, const ExecRequest& request, const PreparedExec& prepared);
std::vector<InspectedLayer> inspect(const Container& container);
std::vector<InspectedLayer> inspect_guest(const Container& container);

// For a request that a healthy guest answers at once.
inline constexpr int answer_timeout_ms = 120'000;

}  // namespace stockade::oci::in_vm
