// The flags that several commands take.
#pragma once

#include "oci/cli/arguments.hpp"
#include "oci/lifecycle/prepare.hpp"

namespace stockade::cli {

namespace flag {
inline constexpr Flag bundle{"bundle", 'b', "DIR", "the bundle (default: the current directory)"};
inline constexpr Flag config{"config", 'f', "FILE",
                             "use this in place of the bundle's config.json"};
inline constexpr Flag console_socket{"console-socket", 0, "SOCKET",
                                     "send the terminal's master to this Unix socket"};
inline constexpr Flag pidfd_socket{"pidfd-socket", 0, "SOCKET",
                                   "send a pidfd of the process to this Unix socket"};
inline constexpr Flag pid_file{"pid-file", 0, "FILE", "write the process's PID here"};
inline constexpr Flag preserve_fds{"preserve-fds", 0, "N",
                                   "pass on N descriptors after the standard three"};
inline constexpr Flag no_pivot{"no-pivot", 0, "",
                               "do without pivot_root, as a host on a ramdisk must; less safe"};
inline constexpr Flag no_new_keyring{"no-new-keyring", 0, "", "keep the caller's session keyring"};
inline constexpr Flag detach{"detach", 'd', "", "return once the program has started"};
inline constexpr Flag format{"format", 'f', "FORMAT", "table (default) or json"};
}  // namespace flag

bool wants_json(const Arguments& arguments);
oci::Handover read_handover(const Arguments& arguments);
oci::CreateRequest read_create_request(const Arguments& arguments);

}  // namespace stockade::cli
