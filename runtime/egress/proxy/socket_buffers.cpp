#include "runtime/egress/proxy/socket_buffers.hpp"

#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/egress/limits.hpp"

namespace stockade::egress {
namespace {

constexpr size_t budget = limits::large_buffer_bytes;
constexpr size_t small_portion = size_t{16} << 10;
constexpr size_t small_receive_buffer = size_t{32} << 10;
constexpr size_t small_unsent = size_t{2} << 10;
constexpr size_t large_receive_buffer = size_t{256} << 10;  // At first.
constexpr size_t large_unsent = size_t{256} << 10;
// What a large socket may have besides its receive buffer.
constexpr size_t large_overhead = large_unsent + SocketBuffers::large_portion;
constexpr int buffer_lock_option = 72;  // SO_BUF_LOCK, from Linux 5.14.

bool set_option(FdRef socket, int level, int name, size_t size) {
    const int value = static_cast<int>(size);
    return ::setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

// The kernel doubles the value, and stops tuning that buffer.
void fix_receive_buffer(FdRef socket, size_t size) {
    set_option(socket, SOL_SOCKET, SO_RCVBUF, size / 2);
}

std::array<std::uint32_t, SK_MEMINFO_VARS> memory_of(FdRef socket) {
    std::array<std::uint32_t, SK_MEMINFO_VARS> figures{};
    socklen_t size = sizeof figures;
    ::getsockopt(socket.get(), SOL_SOCKET, SO_MEMINFO, figures.data(), &size);
    return figures;
}

}  // namespace

SocketBuffers::SocketBuffers(size_t& in_use, FdRef socket) : in_use_(in_use), socket_(socket) {
    // The rest of the budget is for sockets that prove to be busy.
    if (in_use_ >= budget / 4) {
        make_small();
        return;
    }
    set_option(socket_, IPPROTO_TCP, TCP_NOTSENT_LOWAT, large_unsent);
    charge(large_overhead + large_receive_buffer);
}

size_t SocketBuffers::portion() const {
    return are_small() ? small_portion : large_portion;
}

void SocketBuffers::note_traffic(size_t bytes) {
    was_active_ = true;
    unreviewed_ += bytes;
    if (unreviewed_ >= (are_small() ? large_portion : 2 * small_portion)) review();
}

void SocketBuffers::release_if_idle() {
    if (std::exchange(was_active_, false) || are_small() || in_use_ < budget / 2) return;
    const auto memory = memory_of(socket_);
    if (memory[SK_MEMINFO_RMEM_ALLOC] == 0 && memory[SK_MEMINFO_WMEM_QUEUED] == 0) make_small();
}

void SocketBuffers::make_small() {
    fix_receive_buffer(socket_, small_receive_buffer);
    set_option(socket_, IPPROTO_TCP, TCP_NOTSENT_LOWAT, small_unsent);
    is_fixed_ = true;
    charge(0);
}

// Charges what the kernel has grown the receive buffer to, or else takes the growth back.
void SocketBuffers::review() {
    unreviewed_ = 0;
    const size_t receive_buffer =
        std::max<size_t>(memory_of(socket_)[SK_MEMINFO_RCVBUF], large_receive_buffer);
    const size_t wanted = large_overhead + receive_buffer;
    // A fixed buffer is released to the kernel's tuning only if it has room to grow.
    const size_t needed = is_fixed_ ? 2 * wanted : wanted;
    if (in_use_ - charged_ + needed > budget || needed > budget / 4) {
        if (!is_fixed_) fix_receive_buffer(socket_, charged_ - large_overhead);
        is_fixed_ = true;
        return;
    }
    if (are_small()) {
        fix_receive_buffer(socket_, large_receive_buffer);
        set_option(socket_, IPPROTO_TCP, TCP_WINDOW_CLAMP, large_receive_buffer / 2);
        set_option(socket_, IPPROTO_TCP, TCP_NOTSENT_LOWAT, large_unsent);
    }
    if (is_fixed_) is_fixed_ = !set_option(socket_, SOL_SOCKET, buffer_lock_option, 0);
    charge(wanted);
}

void SocketBuffers::charge(size_t bytes) {
    in_use_ = in_use_ - charged_ + bytes;
    charged_ = bytes;
}

}  // namespace stockade::egress
