// The sockets that the firewall leads the container's traffic to.
#pragma once

#include <optional>
#include <vector>

#include "runtime/egress/firewall.hpp"
#include "runtime/egress/launch.hpp"

namespace stockade::egress {

// The proxy's sockets on one loopback address, on ports that the kernel chose.
struct Listeners {
    Fd dns;  // UDP
    Fd tcp;  // All TCP, DNS included.
};

struct Capture {
    // Opens the listeners in `netns`, and adds the routes that upstream=host needs there.
    static Capture open(FdRef netns, const Launch& launch);

    // The rules that lead everything to these listeners.
    Firewall firewall(const Launch& launch) const;
    // Every socket below. The proxy closes all others that it inherits.
    std::vector<FdRef> descriptors() const;

    Listeners v4;
    std::optional<Listeners> v6;  // Absent where IPv6 is turned off.
    // On the address of a micro-VM's tap, since IPv6 routes nothing from an interface to ::1.
    std::optional<Listeners> guest_v6;
};

}  // namespace stockade::egress
