// The interface behind which a network namespace's micro-VM is. The VM's rules and the egress
// firewall must agree on it, and neither depends on the other.
#pragma once

namespace stockade::sys::guest_tap {

inline constexpr const char* name = "stockade-vm";
// The addresses of the host's end.
inline constexpr const char* ipv4 = "169.254.83.1";
inline constexpr const char* ipv6 = "fd53:746f:636b::1";
// The ranges of the aliases by which the namespace knows the guest.
inline constexpr const char* ipv4_aliases = "253.0.0.0/8";
inline constexpr const char* ipv6_aliases = "fd53:746f:636b::/48";

}  // namespace stockade::sys::guest_tap
