#include "runtime/egress/proxy/async.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "runtime/sys/clock.hpp"

namespace stockade::egress {
namespace {

using boost::system::error_code;

// The caller finds out from its own state why a wait has ended.
auto ignoring(error_code& outcome) {
    return asio::redirect_error(asio::use_awaitable_t<Executor>(), outcome);
}

void set(Timer& timer, Deadline deadline) {
    if (deadline == never) {
        timer.expires_at(Timer::time_point::max());
    } else {
        timer.expires_after(std::chrono::milliseconds(deadline - sys::monotonic_ms()));
    }
}

void spawn(const Executor& executor, Task<> task, std::function<void()> at_end) {
    asio::co_spawn(executor, std::move(task),
                   [at_end = std::move(at_end)](const std::exception_ptr&) { at_end(); });
}

Task<> wait_for(Descriptor& descriptor, Descriptor::wait_type kind) {
    error_code outcome;
    co_await descriptor.async_wait(kind, ignoring(outcome));
}

void call_when(Descriptor& descriptor, Descriptor::wait_type kind, std::function<void()> action) {
    descriptor.async_wait(kind, [action = std::move(action)](const error_code&) { action(); });
}

}  // namespace

Deadline after_ms(std::int64_t milliseconds) {
    return sys::monotonic_ms() + milliseconds;
}

void spawn(const Executor& executor, Task<> task) {
    spawn(executor, std::move(task), [] {});
}

// Asio's operator&& does this too, but doubles the time that this file takes to compile.
Task<> run_both(Task<> first, Task<> second) {
    const Executor executor = co_await asio::this_coro::executor;
    Timer ended(executor);
    int running = 2;
    const std::function<void()> count_down = [&] {
        if (--running == 0) ended.cancel();
    };
    spawn(executor, std::move(first), count_down);
    spawn(executor, std::move(second), count_down);
    if (running > 0) co_await wait(ended);
}

Task<> wait(Timer& timer, Deadline deadline) {
    set(timer, deadline);
    error_code outcome;
    co_await timer.async_wait(ignoring(outcome));
}

void call_at(Timer& timer, Deadline deadline, std::function<void()> action) {
    set(timer, deadline);
    timer.async_wait([action = std::move(action)](const error_code& cancelled) {
        if (!cancelled) action();
    });
}

Task<> readable(Descriptor& descriptor) {
    return wait_for(descriptor, Descriptor::wait_read);
}

Task<> writable(Descriptor& descriptor) {
    return wait_for(descriptor, Descriptor::wait_write);
}

void call_when_readable(Descriptor& descriptor, std::function<void()> action) {
    call_when(descriptor, Descriptor::wait_read, std::move(action));
}

void call_when_writable(Descriptor& descriptor, std::function<void()> action) {
    call_when(descriptor, Descriptor::wait_write, std::move(action));
}

}  // namespace stockade::egress
