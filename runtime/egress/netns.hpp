// The container's network namespace, seen from outside it.
#pragma once

#include <sys/types.h>

#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::egress {

inline constexpr std::string_view firewall_table = "stockade";

// Throws unless the process is where a firewall in its network namespace can hold it. Returns
// that namespace.
Fd open_guardable_netns(pid_t pid);

// Joins the user namespace that owns `netns`, unless we are privileged without that.
void gain_privilege_over(FdRef netns);

// Gives a namespace with no network a route to everywhere, so that packets reach the firewall.
// It acts on the caller's namespace.
void add_catch_all_routes(bool with_ipv6);

bool has_firewall(FdRef netns);
// Takes away the firewall and the routes, if they are there.
void remove_firewall(FdRef netns);

}  // namespace stockade::egress
