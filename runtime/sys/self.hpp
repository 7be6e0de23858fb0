// The running program: its file, its companions and its privilege.
#pragma once

#include <string>

namespace stockade::sys {

// Makes this program run from a file that no container can write to, since a container can open
// /proc/PID/exe of a process that enters it. This may execute the program again, with `argv`.
void seal_executable(char** argv);

// The real path of the program as it is installed, also after sealing.
const std::string& executable_path();

// The path of a companion program such as "stockade-egress". Throws if it is not installed.
std::string companion_path(const std::string& name);

bool in_user_namespace();
// Root of the machine, not just of a user namespace as under rootless Podman.
bool is_host_root();

// The value of an environment variable. Podman sets some to nothing, so empty means unset.
std::string environment(const char* name);

}  // namespace stockade::sys
