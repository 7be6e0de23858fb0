// The proxy's coroutine type. Unlike asio::awaitable it needs no Asio header, which would add half
// a minute to the compilation of every file that waits for something.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace stockade::egress {

template <class Value>
struct TaskResult {
    void return_value(Value result) { value.emplace(std::move(result)); }
    Value take() { return std::move(*value); }
    std::optional<Value> value;
};

template <>
struct TaskResult<void> {
    void return_void() {}
    void take() {}
};

// Starts at once and runs beside its caller until it is awaited. Destroying it cancels it.
template <class Value = void>
class [[nodiscard]] Task {
public:
    struct promise_type : TaskResult<Value> {
        struct ResumeWaiter : std::suspend_always {
            std::coroutine_handle<> await_suspend(std::coroutine_handle<>) noexcept { return next; }
            std::coroutine_handle<> next;
        };

        Task get_return_object() { return Task(Handle::from_promise(*this)); }
        std::suspend_never initial_suspend() { return {}; }
        ResumeWaiter final_suspend() noexcept { return {{}, waiter}; }
        void unhandled_exception() { failure = std::current_exception(); }

        std::coroutine_handle<> waiter = std::noop_coroutine();
        std::exception_ptr failure;
    };

    Task() = default;
    Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
    Task& operator=(Task other) noexcept {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~Task() {
        if (handle_) handle_.destroy();
    }

    bool done() const { return handle_.done(); }

    // Apart from the task, since g++ 12 copies an awaiter that is a named variable.
    struct Awaiter {
        bool await_ready() const { return handle.done(); }
        void await_suspend(std::coroutine_handle<> waiter) { handle.promise().waiter = waiter; }
        Value await_resume() {
            if (handle.promise().failure) std::rethrow_exception(handle.promise().failure);
            return handle.promise().take();
        }
        std::coroutine_handle<promise_type> handle;
    };
    Awaiter operator co_await() const { return {handle_}; }

private:
    using Handle = std::coroutine_handle<promise_type>;
    explicit Task(Handle handle) : handle_(handle) {}

    Handle handle_;
};

}  // namespace stockade::egress
