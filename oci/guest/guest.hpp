// Our program as it runs inside a micro-VM, where it is the init and the runtime at once.
#pragma once

#include <optional>
#include <span>

namespace stockade::oci {

// The exit status if a guest's kernel has started this program; otherwise nothing.
std::optional<int> run_if_in_guest(std::span<char* const> args);

}  // namespace stockade::oci
