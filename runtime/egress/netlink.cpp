#include "runtime/egress/netlink.hpp"

#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::egress {

Fd open_netlink(int protocol) {
    return Fd(sys::check(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol),
                         "open a netlink socket"));
}

int transact(FdRef socket, std::span<const sys::NetlinkRequest> requests) {
    std::string bytes;
    for (const sys::NetlinkRequest& request : requests) {
        const nlmsghdr* header = ::nlmsg_hdr(request.get());
        bytes.append(reinterpret_cast<const char*>(header), header->nlmsg_len);
    }
    sys::write_all(socket, bytes, "a netlink socket");
    struct {
        nlmsghdr header;
        int error;
    } answer{};
    sys::check(::recv(socket.get(), &answer, sizeof answer, 0), "read a netlink socket");
    // The kernel has queued every answer by now. The others must not be taken for the next call's.
    while (::recv(socket.get(), nullptr, 0, MSG_DONTWAIT | MSG_TRUNC) > 0) continue;
    return answer.header.nlmsg_type == NLMSG_ERROR ? -answer.error : 0;
}

// The socket is sent to a Unix socket that is itself in flight on its own queue. Closing the sender
// then makes the kernel collect both as garbage, which Linux 6.9 and later do in a worker thread.
void close_in_background(Fd socket) {
    try {
        auto [sender, receiver] = sys::make_socket_pair();
        sys::send_message(sender, "s", socket);
        sys::send_message(sender, "r", receiver);
        socket.reset();
        receiver.reset();
    } catch (const Error& error) {
        log::debug("{}", error.what());
    }
}

}  // namespace stockade::egress
