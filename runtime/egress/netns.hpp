// The container's network namespace, seen from outside it.
#pragma once

#include <sys/types.h>

#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::egress {

inline constexpr std::string_view firewall_table = "stockade";

// Returns the network namespace of the process. Throws if the process could get round a firewall
// there.
Fd open_guardable_netns(pid_t pid);

// Joins the user namespace that owns `netns`, unless we are privileged without that.
void gain_privilege_over(FdRef netns);

// Gives a namespace with no network a route to everywhere, so that packets reach the firewall.
// It acts on the caller's namespace.
void add_catch_all_routes(bool with_ipv6);

bool has_firewall(FdRef netns);
// Removes the firewall and the routes, if they exist.
void remove_firewall(FdRef netns);

}  // namespace stockade::egress
