#include "runtime/egress/companion.hpp"

#include <sys/wait.h>

#include <csignal>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::egress {

NewProxy::NewProxy(const Launch& launch, FdRef netns, const cgroup::Entry& cgroups) {
    const std::string program = sys::companion_path(companion_name);
    sys::SocketPair channel = sys::make_socket_pair();
    const Fd settings = sys::make_memory_file("egress", launch.encode());
    // It must not inherit the engine's pipes or environment. The ID is only there for `ps`.
    process_ = sys::spawn({
        .path = program,
        .args = {companion_name, launch.owner},
        .env = std::vector<std::string>(),
        .descriptors = {{}, {}, {}, channel.second, settings, netns},
        .new_session = true,
        .dies_with_us = false,
        .directory = "/",
        .cgroup = cgroups.clone_into(),
        .prepare = [](const void* entry) { static_cast<const cgroup::Entry*>(entry)->join(); },
        .prepare_context = &cgroups,
    });
    channel_ = std::move(channel.first);
}

std::string NewProxy::start() {
    constexpr int patience_ms = 60'000;
    std::string answer(size_t{128} << 10, '\0');
    // If it has exited already, its error message may still be waiting to be read.
    if (::send(channel_.get(), "g", 1, MSG_NOSIGNAL) < 0 && errno != EPIPE && errno != ECONNRESET) {
        throw SysError(errno, "tell {} to start", companion_name);
    }
    if (!sys::await_readable(channel_, patience_ms)) {
        throw Error("{} did not start in {} s", companion_name, patience_ms / 1000);
    }
    answer.resize(sys::receive_message(channel_, answer).size);
    if (answer.empty()) {
        throw Error("{} ended with {}", companion_name, sys::describe_exit(process_.reap()));
    }
    LaunchResult result = LaunchResult::decode(answer);
    if (!result.error.empty()) throw Error("{}: {}", companion_name, result.error);
    return std::move(result.certificate);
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
