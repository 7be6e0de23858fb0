// Netlink requests whose errno matters, and batches, neither of which libnl's sockets give.
#pragma once

#include <span>

#include "runtime/sys/fd.hpp"
#include "runtime/sys/netlink_request.hpp"

namespace stockade::egress {

// The socket stays with the network namespace that it was opened in.
Fd open_netlink(int protocol);

// Sends the requests in one datagram. Returns the errno of the first answer, or 0. At least one
// request must ask for an answer.
int transact(FdRef socket, std::span<const sys::NetlinkRequest> requests);

// After nftables has deleted something, closing a netfilter socket waits for an RCU grace period,
// which takes longer than all the rest of `delete`. This leaves the wait to the kernel.
void close_in_background(Fd socket);

}  // namespace stockade::egress
