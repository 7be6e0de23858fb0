#include "runtime/egress/companion.hpp"

#include <sys/wait.h>

#include <csignal>
#include <memory>

#include "runtime/egress/control.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

// The dynamic loader names a missing library on standard error, which was /dev/null.
std::string explain_exit(int wait_status) {
    constexpr int loader_failed = 127;
    std::string ending =
        fmt::format("{} ended with {}", companion_name, sys::describe_exit(wait_status));
    if (sys::exit_code(wait_status) != loader_failed) return ending;
    const sys::Outcome again =
        sys::run_program(sys::companion_path(companion_name), {companion_name});
    return fmt::format("{}: {}", ending, text::trim(again.output));
}

}  // namespace

NewProxy::NewProxy(const std::string& owner, const cgroup::Entry& cgroups) {
    const std::string program = sys::companion_path(companion_name);
    sys::SocketPair channel = sys::make_socket_pair();
    // It must not inherit the engine's pipes or environment.
    process_ = sys::spawn({
        .path = program,
        .args = {companion_name, owner},
        .env = std::vector<std::string>(),
        .descriptors = {{}, {}, {}, channel.second},
        .new_session = true,
        .dies_with_us = false,
        .directory = "/",
        .cgroup = cgroups.clone_into(),
        .prepare = [](const void* entry) { static_cast<const cgroup::Entry*>(entry)->join(); },
        .prepare_context = &cgroups,
    });
    channel_ = std::move(channel.first);
}

std::string NewProxy::start(const Launch& launch, FdRef netns) {
    try {
        send_document(channel_, launch.encode());
        sys::send_message(channel_, "n", netns);
    } catch (const SysError& error) {
        // It has exited, and the reason is reported below.
        if (error.number() != EPIPE && error.number() != ECONNRESET) throw;
    }
    return await_result().certificate;
}

void NewProxy::await_serving() {
    await_result();
}

LaunchResult NewProxy::await_result() {
    constexpr int patience_ms = 60'000;
    constexpr size_t longest_answer = size_t{128} << 10;
    if (!sys::await_readable(channel_, patience_ms)) {
        throw Error("{} did not start in {} s", companion_name, patience_ms / 1000);
    }
    // Not cleared, since touching all its pages would take longer than the rest of this function.
    const auto answer = std::make_unique_for_overwrite<char[]>(longest_answer);
    const size_t size = sys::receive_message(channel_, {answer.get(), longest_answer}).size;
    if (size == 0) throw Error("{}", explain_exit(process_.reap()));
    LaunchResult result = LaunchResult::decode({answer.get(), size});
    if (!result.error.empty()) throw Error("{}: {}", companion_name, result.error);
    return result;
}

void stop_proxy(const sys::Process& proxy) {
    constexpr int grace_ms = 7000;  // Longer than the monitor waits for the proxy.
    constexpr int patience_ms = 30'000;
    if (proxy.signal(SIGTERM) && !proxy.await_exit(grace_ms)) {
        proxy.signal(SIGKILL);
        if (!proxy.await_exit(patience_ms)) throw Error("{} does not end", companion_name);
    }
    // It is our child only under `run` and `jail`. Elsewhere this call fails, which is harmless.
    siginfo_t ended{};
    ::waitid(P_PIDFD, proxy.pidfd().get(), &ended, WEXITED | WNOHANG);
}

}  // namespace stockade::egress
