#pragma once

#include <span>
#include <string>
#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::sys {

struct SocketPair {
    Fd first;
    Fd second;
};
// A connected pair that keeps message boundaries.
SocketPair make_socket_pair();

// Connects to a Unix socket of `type`. The path may be longer than fits in sun_path; one
// that starts with '@' is abstract.
Fd connect_unix(const std::string& path, int type);
// A Unix socket of `type` bound to `name` in `dir`.
Fd bind_unix(FdRef dir, const std::string& name, int type);

// Sends `bytes`, which must not be empty, with a copy of `attached` if that is given.
void send_message(FdRef socket, std::string_view bytes, FdRef attached = {});

struct Received {
    size_t size = 0;  // 0: the peer has closed its end.
    Fd attached;
};
Received receive_message(FdRef socket, std::span<char> buffer);

}  // namespace stockade::sys
