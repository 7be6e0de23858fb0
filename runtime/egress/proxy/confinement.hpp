#pragma once

namespace stockade::egress {

// Jails the proxy, which reads hostile input: an empty root, few system calls, and no capability
// but the one that marks its sockets. From the host's namespace it marks none.
void confine(bool dials_from_host);

}  // namespace stockade::egress
