#include "runtime/egress/companion.hpp"

#include <sys/wait.h>

#include <csignal>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::egress {

NewProxy::NewProxy(const Launch& launch, FdRef netns, const LogFiles& log,
                   const cgroup::Entry& cgroups) {
    const std::string program = sys::companion_path(companion_name);
    sys::SocketPair control = sys::make_socket_pair();
    const Fd settings = sys::make_memory_file("egress", launch.encode());
    // None of the engine's pipes, and none of its environment. The ID is for `ps`.
    process_ = sys::spawn({
        .path = program,
        .args = {companion_name, launch.owner},
        .env = std::vector<std::string>(),
        .descriptors = {{}, {}, {}, control.second, settings, netns, log.current, log.older},
        .new_session = true,
        .dies_with_us = false,
        .directory = "/",
        .cgroup = cgroups.clone_into(),
        .prepare = [](const void* entry) { static_cast<const cgroup::Entry*>(entry)->join(); },
        .prepare_context = &cgroups,
    });
    control_ = std::move(control.first);
}

std::string NewProxy::start() {
    constexpr int patience_ms = 60'000;
    std::string answer(size_t{128} << 10, '\0');
    // A proxy that has ended already may have left its reason.
    if (::send(control_.get(), "g", 1, MSG_NOSIGNAL) < 0 && errno != EPIPE && errno != ECONNRESET) {
        throw SysError(errno, "tell {} to start", companion_name);
    }
    if (!sys::await_readable(control_, patience_ms)) {
        throw Error("{} did not start in {} s", companion_name, patience_ms / 1000);
    }
    answer.resize(sys::receive_message(control_, answer).size);
    if (answer.empty()) {
        throw Error("{} ended with {}", companion_name, sys::describe_exit(process_.reap()));
    }
    LaunchResult result = LaunchResult::decode(answer);
    if (!result.error.empty()) throw Error("{}: {}", companion_name, result.error);
    return std::move(result.certificate);
}

void stop_proxy(const sys::Process& proxy) {
    constexpr int grace_ms = 2000;
    constexpr int patience_ms = 30'000;
    if (proxy.signal(SIGTERM) && !proxy.await_exit(grace_ms)) {
        proxy.signal(SIGKILL);
        if (!proxy.await_exit(patience_ms)) throw Error("{} does not end", companion_name);
    }
    // It is our child only under `run` and `jail`; otherwise this fails, and does no harm.
    siginfo_t ended{};
    ::waitid(P_PIDFD, proxy.pidfd().get(), &ended, WEXITED | WNOHANG);
}

}  // namespace stockade::egress
