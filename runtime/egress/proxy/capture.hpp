#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/sys/child_task.hpp"

namespace stockade::egress {

// The firewall lets out only packets with this mark, which takes a capability to set. The kernel
// clears it when a packet leaves the namespace.
inline constexpr std::uint32_t proxy_mark = 0x53;

// The proxy's sockets on one loopback address, on ports that the kernel chose.
struct Listeners {
    Fd dns;  // UDP
    Fd tcp;  // All TCP, DNS included.
};

struct Capture {
    // Every socket below. The proxy closes all others that it inherits.
    std::vector<FdRef> descriptors() const;

    Listeners v4;
    std::optional<Listeners> v6;  // Absent where IPv6 is turned off.
    // On the address of a micro-VM's tap, since IPv6 routes nothing from an interface to ::1.
    std::optional<Listeners> guest_v6;
};

// A short-lived child that opens the listeners in a network namespace, and installs the rules that
// lead everything to them. The proxy itself never has that privilege.
class Installer {
public:
    // The caller must reap the child later.
    Installer(FdRef netns, bool dials_from_host);

    // Waits until the rules are in force.
    Capture finish();

private:
    sys::ChildTask child_;
};

}  // namespace stockade::egress
