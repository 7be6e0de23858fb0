#include "runtime/egress/proxy/loop.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "runtime/sys/clock.hpp"

namespace stockade::egress {
namespace {

namespace asio = boost::asio;
using Clock = std::chrono::steady_clock;
using Executor = asio::io_context::executor_type;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;
using Outcome = const boost::system::error_code&;

}  // namespace

// Shared with the handlers, which may outlive a cancelled task.
struct Wait::State {
    explicit State(const Executor& executor) : timer(executor) {}

    void finish(bool was_fired) {
        if (!waiter) return;
        fired = was_fired;
        std::exchange(waiter, {}).resume();
    }

    Timer timer;
    std::coroutine_handle<> waiter;
    bool fired = false;
};

struct Loop::Context {
    std::shared_ptr<Wait::State> start_wait(Deadline deadline) {
        auto state = std::make_shared<Wait::State>(io.get_executor());
        if (deadline != never) {
            state->timer.expires_after(std::chrono::milliseconds(deadline - sys::monotonic_ms()));
            state->timer.async_wait([state](Outcome) { state->finish(false); });
        }
        return state;
    }

    asio::io_context io{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE};
};

struct Watch::Descriptor : asio::posix::basic_stream_descriptor<Executor> {
    using basic_stream_descriptor::basic_stream_descriptor;
};

Deadline after_ms(std::int64_t milliseconds) {
    return sys::monotonic_ms() + milliseconds;
}

Wait::~Wait() {
    if (!state_) return;
    state_->waiter = {};
    state_->timer.cancel();
}

Wait::Trigger Wait::trigger() const {
    return [state = state_] {
        asio::post(state->timer.get_executor(), [state] { state->finish(true); });
    };
}

void Wait::Awaiter::await_suspend(std::coroutine_handle<> waiter) const {
    state->waiter = waiter;
}

bool Wait::Awaiter::await_resume() const {
    return state->fired;
}

Loop::Loop() : context_(std::make_unique<Context>()) {}
Loop::~Loop() = default;

void Loop::run() {
    context_->io.run();
}

void Loop::stop() {
    context_->io.stop();
}

void Loop::post(std::function<void()> action) {
    asio::post(context_->io, std::move(action));
}

Wait Loop::until(Deadline deadline) {
    return Wait(context_->start_wait(deadline));
}

Wait Loop::yield() {
    Wait wait = until(never);
    wait.trigger()();
    return wait;
}

Watch::Watch(Loop& loop, FdRef descriptor)
    : loop_(loop),
      descriptor_(
          std::make_unique<Descriptor>(loop.context_->io.get_executor(), descriptor.get())) {}

Watch::~Watch() {
    descriptor_->release();
}

Wait Watch::readable(Deadline deadline) {
    return ready(false, deadline);
}

Wait Watch::writable(Deadline deadline) {
    return ready(true, deadline);
}

Wait Watch::ready(bool for_writing, Deadline deadline) {
    auto state = loop_.context_->start_wait(deadline);
    descriptor_->async_wait(for_writing ? Descriptor::wait_write : Descriptor::wait_read,
                            [state](Outcome) { state->finish(true); });
    return Wait(std::move(state));
}

}  // namespace stockade::egress
