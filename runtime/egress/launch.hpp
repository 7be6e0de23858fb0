// What passes between the runtime and stockade-egress when the proxy starts.
#pragma once

#include <string>
#include <vector>

#include "runtime/egress/judge.hpp"

namespace stockade::egress {

// The proxy's descriptors after the standard three, which are /dev/null.
enum LaunchDescriptor {
    control_fd = 3,  // One byte says go on; the proxy answers with a LaunchResult.
    launch_fd,
    netns_fd,
    log_fd,
    older_log_fd,
};

// A grant. The runtime never reads the file: only the proxy does, before it jails itself.
struct Secret {
    std::string name;
    std::string file;
    std::vector<Rule> hosts;
    std::string header;
    std::string variable;
    std::string placeholder;
};

struct Resolvers {
    std::vector<Endpoint> servers;
    std::vector<std::string> search;
};

struct Launch {
    std::string encode() const;
    static Launch decode(std::string_view text);

    std::string owner;  // The container whose policy this is.
    Policies policies;
    Resolvers resolvers;
    std::vector<Secret> secrets;
    std::string trusted_certificates;  // The host's bundle, if there are secrets.
    std::uint64_t log_max_bytes = 0;
    bool ends_with_us = false;  // When the control socket closes.
};

struct LaunchResult {
    std::string encode() const;
    static LaunchResult decode(std::string_view text);

    std::string error;
    std::string certificate;  // Of the proxy's authority, in PEM, if there are secrets.
};

}  // namespace stockade::egress
