#include "hooks/run.hpp"

#include <poll.h>

#include <algorithm>
#include <csignal>
#include <optional>

#include "hooks/interrupts.hpp"
#include "hooks/output.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::hooks {
namespace {

void await_end(const Hook& hook, const sys::Process& process, FdRef container, Output& output,
               const std::optional<Interrupts>& interrupts) {
    const std::int64_t deadline = sys::monotonic_ms() + hook.timeout_seconds.value_or(0) * 1000L;
    for (;;) {
        int wait_ms = -1;
        if (hook.timeout_seconds) {
            const std::int64_t left = deadline - sys::monotonic_ms();
            if (left <= 0) throw Error("did not finish within {} s", *hook.timeout_seconds);
            wait_ms = static_cast<int>(std::min<std::int64_t>(left, INT32_MAX));
        }
        pollfd watched[] = {{process.pidfd().get(), POLLIN, 0},
                            {container.get(), POLLIN, 0},
                            {output.pipe().get(), POLLIN, 0},
                            {interrupts ? interrupts->fd().get() : -1, POLLIN, 0}};
        sys::check(sys::retry([&] { return ::poll(watched, std::size(watched), wait_ms); }),
                   "poll");
        if (watched[0].revents != 0) return;
        if (interrupts && watched[3].revents != 0) interrupts->check();
        if (watched[1].revents != 0) throw Error("the container was killed meanwhile");
        if (watched[2].revents != 0) output.read_some();
    }
}

void execute(const Hook& hook, const Occasion& occasion) {
    std::optional<Interrupts> interrupts;
    // A container's seccomp profile may forbid signalfd.
    if (!occasion.in_container) interrupts.emplace();
    // With a pipe, writing a large state would block until the hook reads it.
    const Fd input = sys::make_memory_file("state", occasion.state);
    Output output(occasion.in_container);
    Fd writer = output.take_writer();
    const sys::Process process =
        sys::spawn({.path = hook.path,
                    .args = hook.args.empty() ? std::vector{hook.path} : hook.args,
                    .env = hook.env ? hook.env : occasion.default_env,
                    .descriptors = {input, writer, writer},
                    .under_seccomp = occasion.in_container,
                    .new_session = true,
                    .directory = occasion.directory});
    writer.reset();
    Undo abort([&] {
        // Kill its children too. The process group id cannot be reused until the hook is reaped.
        ::kill(-process.pid(), SIGKILL);
        process.reap();
    });
    await_end(hook, process, occasion.container, output, interrupts);
    abort.commit();
    const int status = process.reap();
    const std::string_view tail = output.finish();
    if (status != 0) {
        throw Error("ended with {}{}{}", sys::describe_exit(status), tail.empty() ? "" : ": ",
                    tail);
    }
}

void run_one(std::span<const Hook> hooks, size_t index, const Occasion& occasion) {
    const Hook& hook = hooks[index];
    const std::string name = fmt::format("hooks.{}[{}] ({})", occasion.stage, index, hook.path);
    log::debug("running {}", name);
    in_context(name, [&] { execute(hook, occasion); });
}

}  // namespace

void run(std::span<const Hook> hooks, const Occasion& occasion) {
    for (size_t index = 0; index < hooks.size(); ++index) run_one(hooks, index, occasion);
}

void run_regardless(std::span<const Hook> hooks, const Occasion& occasion) {
    for (size_t index = 0; index < hooks.size(); ++index) {
        // The signal that ended the container must not cut its clean-up short as well.
        log::attempt([] { Interrupts().discard_pending(); });
        log::attempt([&] { run_one(hooks, index, occasion); });
    }
}

}  // namespace stockade::hooks
