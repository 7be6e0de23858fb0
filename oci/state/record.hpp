#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/cgroup/cgroup.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::oci {

// The format of state.json, and of the files beside it.
inline constexpr int state_format = 1;

// A container's state.json. Each resource is recorded before it is made.
struct Record {
    bool uses(std::string_view extension) const;

    std::string id;
    std::string bundle;
    std::string rootfs;
    std::string created;
    std::vector<std::pair<std::string, std::string>> annotations;
    cgroup::Location cgroup;
    sys::ProcessIdentity init;  // Its PID is 0 until it exists.

    // What later commands would otherwise have to parse the config for.
    bool has_process = false;
    bool has_later_hooks = false;  // poststart or poststop
    bool has_own_pid_namespace = false;
    bool has_keyring = false;
    bool in_vm = false;                   // Then `init` is the stand-in of a process in a guest.
    std::vector<std::string> extensions;  // Those that have something to release.
    std::vector<std::string> streams;     // Init's standard streams, by CRIU's names.
    std::string notify_socket;            // The caller's NOTIFY_SOCKET.
};

std::string encode_record(const Record& record);
Record decode_record(std::string_view text, const std::string& source);

}  // namespace stockade::oci
