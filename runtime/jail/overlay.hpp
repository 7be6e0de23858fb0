#pragma once

#include "runtime/jail/plan.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::jail {

// A detached mount of the overlay. Its files are accessed with the rights of the caller.
Fd make_overlay(const Overlay& overlay);

}  // namespace stockade::jail
