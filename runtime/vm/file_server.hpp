// virtiofsd, which serves the stand-in's root to the guest.
#pragma once

#include <string>

#include "runtime/vm/helper.hpp"

namespace stockade::vm {

// `configured`, or else the distribution's. Throws with the package's name if there is none.
std::string find_file_server(const std::string& configured);

// What reading, writing and owning files take. CAP_MKNOD is not among them.
sys::CapabilityMask file_server_capabilities();

// `listener` has QEMU's connection waiting. The server runs as root of the container's user
// namespace.
Helper file_server_helper(const std::string& program, const sys::Process& stand_in, FdRef no_input,
                          FdRef log, FdRef listener);

// Throws if the stand-in's root contains a filesystem through which the host's kernel is reached.
void require_servable_tree(const sys::Process& stand_in);

}  // namespace stockade::vm
