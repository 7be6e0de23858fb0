// Keeps the kernel's socket buffers within the proxy's cap on memory. A cgroup cannot do it:
// version 1 does not count them, and version 2 would kill the proxy.
#pragma once

#include <cstddef>

#include "runtime/sys/fd.hpp"

namespace stockade::egress {

// The buffers of one TCP socket. Large ones are tuned by the kernel and charged to a budget that
// all sockets share. Without room in it a socket has small ones, which only make it slower.
class SocketBuffers {
public:
    // `in_use` is the shared count of bytes. A socket that dials must have sent its SYN, since a
    // small buffer at that time would limit its window for good.
    SocketBuffers(size_t& in_use, FdRef socket);
    SocketBuffers(const SocketBuffers&) = delete;
    SocketBuffers& operator=(const SocketBuffers&) = delete;
    ~SocketBuffers() { charge(0); }

    bool are_small() const { return charged_ == 0; }
    // The most to read at a time.
    size_t portion() const;

    void note_traffic(size_t bytes);
    // Called once a second. Gives up large buffers that lie idle while the budget is short.
    void release_if_idle();

    static constexpr size_t large_portion = size_t{256} << 10;

private:
    void make_small();
    void review();
    void charge(size_t bytes);

    size_t& in_use_;
    FdRef socket_;
    size_t charged_ = 0;
    size_t unreviewed_ = 0;
    bool is_fixed_ = false;  // The kernel does not grow the receive buffer.
    bool was_active_ = true;
};

}  // namespace stockade::egress
