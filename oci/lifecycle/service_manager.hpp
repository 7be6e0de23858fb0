// systemd's two protocols for a service that is a container: socket activation and sd_notify.
#pragma once

#include <string>

#include "oci/state/container.hpp"

namespace stockade::oci {

// If we were socket-activated, tells the program so. Returns how many descriptors that is.
int pass_on_activation(bundle::Spec& spec);

// If we have a NOTIFY_SOCKET, gives the program one of its own, in the container's `folder`.
// Returns ours.
std::string offer_notification(bundle::Spec& spec, const std::string& folder);
void prepare_notification(const Container& container);

// Passes on the program's word that it is ready, and nothing else that it says.
class ReadinessRelay {
public:
    // Listens, if the container has a socket. It must exist before the program starts.
    explicit ReadinessRelay(const Container& container);

    // Empty if there is nothing, or nothing more, to wait for.
    FdRef socket() const { return socket_; }
    // Takes one message. The service manager is told to watch `main_pid` from then on.
    void relay(pid_t main_pid);
    // Waits until the program is ready or has ended.
    void await(const Container& container);

private:
    std::string manager_;
    Fd socket_;
};

}  // namespace stockade::oci
