// The nftables rules that lead a network namespace's DNS and TCP to the proxy, and drop the rest.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/egress/address.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::egress {

// The firewall lets out only packets with this mark, which takes a capability to set. The kernel
// clears it when a packet leaves the namespace.
inline constexpr std::uint32_t proxy_mark = 0x53;

struct Firewall {
    // Where the proxy listens for one address family.
    struct Target {
        Endpoint dns;  // UDP
        Endpoint tcp;  // All TCP, DNS included.
    };

    // It replaces the rules of an earlier proxy.
    void install(FdRef netns) const;

    std::vector<Target> for_processes;
    std::vector<Target> for_guest;  // Empty if no micro-VM will run in the namespace.
    bool has_catch_all_routes = false;
};

bool has_firewall(FdRef netns);
// Removes the firewall and the catch-all routes, if they exist.
void remove_firewall(FdRef netns);

}  // namespace stockade::egress
