// The container's network namespace, seen from outside it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/sys/fd.hpp"

namespace stockade::egress {

inline constexpr std::uint32_t loopback_index = 1;

// Returns the network namespace of the process. Throws if the process could get round a firewall
// there.
Fd open_guardable_netns(pid_t pid);

// Joins the user namespace that owns `netns`, unless we are privileged without that.
void gain_privilege_over(FdRef netns);

// Runs `open` in `netns`, and returns the sockets that it adds to its argument. It may run in a
// child, so it can have no other effect on our memory.
std::vector<Fd> open_inside(FdRef netns, const std::function<void(std::vector<Fd>&)>& open);

// Gives a namespace with no network a route to everywhere, so that packets reach the firewall.
// These two act on the caller's namespace.
void add_catch_all_routes(bool with_ipv6);
void remove_catch_all_routes();

}  // namespace stockade::egress
