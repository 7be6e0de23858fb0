// The proxy's process. The monitor forks it, and forks it again when it exits.
#pragma once

#include "runtime/egress/counters.hpp"
#include "runtime/egress/launch.hpp"
#include "runtime/egress/proxy/authority.hpp"
#include "runtime/egress/proxy/capture.hpp"

namespace stockade::egress {

// All that may change while the proxy runs.
struct ProxySettings {
    std::string encode() const;
    static ProxySettings decode(std::string_view text);

    Launch launch;
    std::vector<std::string> secret_values;  // One for each of launch.secrets; empty if revoked.
    std::string proxy_login;                 // For the company's proxy; empty if it needs none.
};

// What the monitor keeps for each proxy in turn, so that a restart changes none of it.
struct Inheritance {
    Fd netns;
    Capture capture;
    Authority authority;
    Counters& counters;
    Fd names_file;  // A memory file for the table of synthetic addresses.
};

// The proxy sends this once it serves, and again after each change of its settings. Any other
// message is the error that it exits with.
inline constexpr std::string_view proxy_is_ready = "+";

// Blocks SIGTERM, and returns a descriptor that is readable once it has come.
Fd watch_for_sigterm();

// In the forked child: jails it, and serves until the monitor closes `channel`. Each document that
// arrives there is a new ProxySettings.
[[noreturn]] void run_proxy(ProxySettings settings, Inheritance& inherited, FdRef channel,
                            FdRef log_pipe) noexcept;

}  // namespace stockade::egress
