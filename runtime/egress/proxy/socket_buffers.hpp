// Keeps the kernel's socket buffers within the proxy's cap on memory. A cgroup cannot do it:
// version 1 does not count them, and version 2 would kill the proxy.
#pragma once

#include <cstddef>

#include "runtime/sys/fd.hpp"

namespace stockade::egress {

// What the sockets of one proxy have taken.
struct BufferBudget {
    size_t large_bytes = 0;
    size_t medium_sockets = 0;
};

// The buffers of one TCP socket. Large ones are tuned by the kernel, and go to the first sockets
// and to busy ones. A limited number of others get medium ones, and the rest small ones, which only
// make them slower.
class SocketBuffers {
public:
    // For a socket that is about to connect, since its SYN announces a window.
    static void prepare(const BufferBudget& budget, FdRef socket);

    SocketBuffers(BufferBudget& budget, FdRef socket);
    SocketBuffers(const SocketBuffers&) = delete;
    SocketBuffers& operator=(const SocketBuffers&) = delete;
    ~SocketBuffers() { account(Size::small, 0); }

    bool are_large() const { return size_ == Size::large; }
    // The most to read at a time.
    size_t portion() const;

    void note_traffic(size_t bytes);
    // Called once a second. Gives up large buffers that lie idle while the budget is short.
    void release_if_idle();

    static constexpr size_t large_portion = size_t{256} << 10;

private:
    enum class Size { small, medium, large };

    static Size size_for_new_socket(const BufferBudget& budget);
    void fix_at(Size size);
    void review();
    void account(Size size, size_t large_bytes);

    BufferBudget& budget_;
    FdRef socket_;
    Size size_ = Size::small;
    size_t large_bytes_ = 0;
    size_t unreviewed_ = 0;
    bool is_fixed_ = false;  // The kernel does not grow the receive buffer.
    bool was_active_ = true;
};

}  // namespace stockade::egress
