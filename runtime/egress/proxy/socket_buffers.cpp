#include "runtime/egress/proxy/socket_buffers.hpp"

#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "runtime/egress/limits.hpp"

namespace stockade::egress {
namespace {

constexpr size_t kib = 1024;

struct Sizes {
    size_t receive_buffer;
    size_t unsent;
    size_t portion;
};
// In the order of SocketBuffers::Size. A large receive buffer grows from this size.
constexpr Sizes sizes[] = {
    {20 * kib, 2 * kib, 16 * kib},
    {128 * kib, 32 * kib, 32 * kib},
    {256 * kib, 256 * kib, SocketBuffers::large_portion},
};
constexpr const Sizes& large = sizes[2];
// What a large socket may have besides its receive buffer.
constexpr size_t large_overhead = large.unsent + large.portion;
constexpr size_t large_budget = limits::large_buffer_bytes;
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

SocketBuffers::Size SocketBuffers::size_for_new_socket(const BufferBudget& budget) {
    // The rest of this budget is for sockets that prove to be busy.
    if (budget.large_bytes < large_budget / 4) return Size::large;
    return budget.medium_sockets < limits::medium_buffer_sockets ? Size::medium : Size::small;
}

// A window that is larger than the buffer would lead to dropped packets. A buffer that is fixed at
// this point would keep the window from ever growing beyond 64 KiB.
void SocketBuffers::prepare(const BufferBudget& budget, FdRef socket) {
    if (size_for_new_socket(budget) != Size::small) return;
    fix_receive_buffer(socket, sizes[0].receive_buffer);
    set_option(socket, SOL_SOCKET, buffer_lock_option, 0);
}

SocketBuffers::SocketBuffers(BufferBudget& budget, FdRef socket)
    : budget_(budget), socket_(socket) {
    if (const Size size = size_for_new_socket(budget); size != Size::large) {
        fix_at(size);
        return;
    }
    set_option(socket_, IPPROTO_TCP, TCP_NOTSENT_LOWAT, large.unsent);
    account(Size::large, large_overhead + large.receive_buffer);
}

size_t SocketBuffers::portion() const {
    return sizes[static_cast<size_t>(size_)].portion;
}

void SocketBuffers::note_traffic(size_t bytes) {
    was_active_ = true;
    unreviewed_ += bytes;
    // The kernel may grow a large buffer by megabytes at any read.
    if (unreviewed_ >= (are_large() ? 32 * kib : large.portion)) review();
}

void SocketBuffers::release_if_idle() {
    if (std::exchange(was_active_, false) || !are_large() ||
        budget_.large_bytes < large_budget / 2) {
        return;
    }
    const auto memory = memory_of(socket_);
    if (memory[SK_MEMINFO_RMEM_ALLOC] == 0 && memory[SK_MEMINFO_WMEM_QUEUED] == 0) {
        fix_at(size_for_new_socket(budget_));
    }
}

void SocketBuffers::fix_at(Size size) {
    const Sizes& chosen = sizes[static_cast<size_t>(size)];
    fix_receive_buffer(socket_, chosen.receive_buffer);
    set_option(socket_, IPPROTO_TCP, TCP_NOTSENT_LOWAT, chosen.unsent);
    is_fixed_ = true;
    account(size, 0);
}

// Charges what the kernel has grown the receive buffer to, or else takes the growth back.
void SocketBuffers::review() {
    unreviewed_ = 0;
    const size_t receive_buffer =
        std::max<size_t>(memory_of(socket_)[SK_MEMINFO_RCVBUF], large.receive_buffer);
    const size_t wanted = large_overhead + receive_buffer;
    // A fixed buffer is released to the kernel's tuning only if it has room to grow.
    const size_t needed = is_fixed_ ? 2 * wanted : wanted;
    if (budget_.large_bytes - large_bytes_ + needed > large_budget || needed > large_budget / 4) {
        if (!is_fixed_) fix_receive_buffer(socket_, large_bytes_ - large_overhead);
        is_fixed_ = true;
        return;
    }
    if (!are_large()) {
        fix_at(Size::large);
        set_option(socket_, IPPROTO_TCP, TCP_WINDOW_CLAMP, large.receive_buffer / 2);
    }
    if (is_fixed_) is_fixed_ = !set_option(socket_, SOL_SOCKET, buffer_lock_option, 0);
    account(Size::large, wanted);
}

void SocketBuffers::account(Size size, size_t large_bytes) {
    if (size_ == Size::medium) --budget_.medium_sockets;
    if (size == Size::medium) ++budget_.medium_sockets;
    budget_.large_bytes = budget_.large_bytes - large_bytes_ + large_bytes;
    size_ = size;
    large_bytes_ = large_bytes;
}

}  // namespace stockade::egress
