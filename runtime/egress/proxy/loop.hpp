// The single-threaded event loop: Asio, as things that a Task can await.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>

#include "runtime/egress/proxy/task.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::egress {

// A moment on the clock of sys::monotonic_ms.
using Deadline = std::int64_t;
inline constexpr Deadline never = std::numeric_limits<Deadline>::max();
Deadline after_ms(std::int64_t milliseconds);

// Awaiting it gives true once it is fired, or false at the deadline.
class [[nodiscard]] Wait {
public:
    struct State;
    // The task resumes in a later iteration of the loop. Harmless once the wait is over.
    using Trigger = std::function<void()>;

    explicit Wait(std::shared_ptr<State> state) : state_(std::move(state)) {}
    Wait(Wait&&) noexcept = default;
    ~Wait();

    Trigger trigger() const;

    struct Awaiter : std::suspend_always {
        void await_suspend(std::coroutine_handle<> waiter) const;
        bool await_resume() const;
        State* state;
    };
    Awaiter operator co_await() const { return {{}, state_.get()}; }

private:
    std::shared_ptr<State> state_;
};

class Loop {
public:
    Loop();
    ~Loop();

    void run();
    void stop();
    void post(std::function<void()> action);
    Wait until(Deadline deadline);
    // Lets everything else that is ready run first.
    Wait yield();

private:
    friend class Watch;
    struct Context;
    std::unique_ptr<Context> context_;
};

// Readiness of a descriptor, which must stay open for as long as it is watched.
class Watch {
public:
    Watch(Loop& loop, FdRef descriptor);
    ~Watch();

    Wait readable(Deadline deadline = never);
    Wait writable(Deadline deadline = never);
    Loop& loop() const { return loop_; }

private:
    Wait ready(bool for_writing, Deadline deadline);

    struct Descriptor;
    Loop& loop_;
    std::unique_ptr<Descriptor> descriptor_;
};

}  // namespace stockade::egress
