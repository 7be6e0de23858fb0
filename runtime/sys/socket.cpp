#include "runtime/sys/socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstring>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::sys {
namespace {

constexpr size_t max_address = sizeof(sockaddr_un::sun_path) - 1;

using AttachCall = int (*)(int, const sockaddr*, socklen_t);

// A new socket after connect or bind; empty, with errno set, if that failed.
Fd attach(AttachCall call, const std::string& path, int type) {
    if (path.size() > max_address) throw SysError(ENAMETOOLONG, "socket address '{}'", path);
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, max_address);
    if (path.starts_with('@')) address.sun_path[0] = '\0';
    const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
    Fd socket(check(::socket(AF_UNIX, type | SOCK_CLOEXEC, 0), "make a socket"));
    if (call(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) < 0) return {};
    return socket;
}

struct MessageBuffer {
    MessageBuffer(char* bytes, size_t size) : data{bytes, size} {}

    iovec data;
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr header{.msg_iov = &data,
                  .msg_iovlen = 1,
                  .msg_control = control,
                  .msg_controllen = sizeof control};
};

}  // namespace

SocketPair make_socket_pair() {
    int ends[2];
    check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "make a socket pair");
    return {Fd(ends[0]), Fd(ends[1])};
}

Fd connect_unix(const std::string& path, int type) {
    const Fd place = path.size() > max_address ? open_at(FdRef::cwd(), path, O_PATH) : Fd();
    Fd socket = attach(::connect, place ? descriptor_path(place) : path, type);
    if (!socket) throw SysError(errno, "connect to '{}'", path);
    return socket;
}

Fd bind_unix(FdRef dir, const std::string& name, int type) {
    Fd socket = attach(::bind, join_path(descriptor_path(dir), name), type);
    if (!socket) throw SysError(errno, "bind a socket to '{}'", name);
    return socket;
}

void send_message(FdRef socket, std::string_view bytes, FdRef attached) {
    MessageBuffer message(const_cast<char*>(bytes.data()), bytes.size());
    if (attached) {
        cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(sizeof(int));
        const int number = attached.get();
        std::memcpy(CMSG_DATA(rights), &number, sizeof number);
    } else {
        message.header.msg_controllen = 0;
    }
    const auto send = [&] { return ::sendmsg(socket.get(), &message.header, MSG_NOSIGNAL); };
    const size_t sent = check(retry(send), "send a message");
    if (sent < bytes.size()) send_message(socket, bytes.substr(sent));
}

Received receive_message(FdRef socket, std::span<char> buffer) {
    MessageBuffer message(buffer.data(), buffer.size());
    const auto receive = [&] { return ::recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC); };
    ssize_t size = retry(receive);
    // If the peer closed with a message unread, this error comes once, before its own messages.
    if (size < 0 && errno == ECONNRESET) size = retry(receive);
    Received received{static_cast<size_t>(check(size, "receive a message"))};
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
        rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
        int number = -1;
        std::memcpy(&number, CMSG_DATA(rights), sizeof number);
        received.attached = Fd(number);
    }
    if ((message.header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
        throw Error("receive a message: it was cut short");
    }
    return received;
}

}  // namespace stockade::sys
