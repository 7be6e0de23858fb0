// Asio's types as the proxy uses them, on one thread. Its operations are slow to compile, so each
// is instantiated once, in async.cpp.
//
// g++ 12 miscompiles co_await in a condition, so its result always goes into a variable first.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>
// After <utility>, which Boost 1.81's awaitable.hpp forgets.
#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>

namespace stockade::egress {

namespace asio = boost::asio;

using Executor = asio::io_context::executor_type;
template <class Value = void>
using Task = asio::awaitable<Value, Executor>;
using Timer = asio::basic_waitable_timer<std::chrono::steady_clock,
                                         asio::wait_traits<std::chrono::steady_clock>, Executor>;
using Descriptor = asio::posix::basic_stream_descriptor<Executor>;

// A moment on the clock of sys::monotonic_ms.
using Deadline = std::int64_t;
inline constexpr Deadline never = std::numeric_limits<Deadline>::max();
Deadline after_ms(std::int64_t milliseconds);

// Runs a task that nobody awaits. Its failure ends only that task.
void spawn(const Executor& executor, Task<> task);
// Runs two tasks at the same time until both have ended. Neither may throw.
Task<> run_both(Task<> first, Task<> second);

// Ends at the deadline, or when the timer is cancelled. That is how one task wakes another.
Task<> wait(Timer& timer, Deadline deadline = never);
// Calls `action` at the deadline, unless the timer is cancelled or set again before that.
void call_at(Timer& timer, Deadline deadline, std::function<void()> action);

// All of these also end when the descriptor's operations are cancelled, or it is closed.
Task<> readable(Descriptor& descriptor);
Task<> writable(Descriptor& descriptor);
void call_when_readable(Descriptor& descriptor, std::function<void()> action);
void call_when_writable(Descriptor& descriptor, std::function<void()> action);

}  // namespace stockade::egress
