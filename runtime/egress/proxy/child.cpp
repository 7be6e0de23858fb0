#include "runtime/egress/proxy/child.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>

#include "runtime/egress/companion.hpp"
#include "runtime/egress/control.hpp"
#include "runtime/egress/proxy/confinement.hpp"
#include "runtime/egress/proxy/server.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

void raise_file_limit() {
    rlimit files{};
    sys::check(::getrlimit(RLIMIT_NOFILE, &files), "read the limit on open files");
    files.rlim_cur = files.rlim_max;
    sys::check(::setrlimit(RLIMIT_NOFILE, &files), "raise the limit on open files");
}

// When their cgroup runs out of memory, the kernel must kill the proxy and spare the monitor.
void raise_oom_score() {
    constexpr const char* file = "/proc/self/oom_score_adj";
    const auto inherited = text::to_integer<int>(text::trim(sys::read_file(FdRef::cwd(), file)));
    const int raised = std::min(inherited.value_or(0) + 100, 1000);
    sys::write_control(FdRef::cwd(), file, std::to_string(raised));
}

void separate_from_monitor(const Launch& launch, Inheritance& inherited, std::vector<int> kept) {
    ::prctl(PR_SET_NAME, companion_name);
    // Jailing needs the files of /proc/self, which a hidden process may not own.
    sys::check(::prctl(PR_SET_DUMPABLE, 1), "open the proxy's procfs");
    sys::check(::setsid(), "start a session");
    if (!launch.policies.dials_from_host()) {
        sys::check(::setns(inherited.netns.get(), CLONE_NEWNET),
                   "enter the container's network namespace");
    }
    for (const FdRef listener : inherited.capture.descriptors()) kept.push_back(listener.get());
    kept.push_back(inherited.names_file.get());
    sys::close_descriptors(STDERR_FILENO + 1, kept);
    raise_file_limit();
    log::attempt(raise_oom_score);
}

// The monitor has blocked the signal already.
Fd watch_for_termination() {
    sigset_t signals{};
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGTERM);
    return Fd(sys::check(::signalfd(-1, &signals, SFD_CLOEXEC), "watch for SIGTERM"));
}

Task<> stop_when_readable(Loop& loop, FdRef descriptor) {
    Watch watch(loop, descriptor);
    co_await watch.readable();
    loop.stop();
}

// Any failure stops the proxy. The monitor then starts one that has the new settings.
Task<> follow_monitor(Loop& loop, FdRef channel, std::function<void(ProxySettings)> apply) {
    Watch watch(loop, channel);
    try {
        for (;;) {
            sys::send_message(channel, proxy_is_ready);
            co_await watch.readable();
            const auto document = receive_document(channel);
            if (!document) break;
            apply(ProxySettings::decode(*document));
        }
    } catch (const std::exception& error) {
        log::attempt([&] { sys::send_message(channel, error.what()); });
    }
    loop.stop();
}

void serve(ProxySettings& settings, Inheritance& inherited, FdRef channel, FdRef log_pipe) {
    Launch& launch = settings.launch;
    separate_from_monitor(launch, inherited, {channel.get(), log_pipe.get()});
    confine(launch.policies.dials_from_host());

    SecretStore secrets(launch.secrets, settings.secret_values);
    AuditLog log(log_pipe, inherited.counters);
    Loop loop;
    const Server server(loop, launch, secrets, inherited.authority, log,
                        std::move(inherited.capture));
    inherited.names_file.reset();  // A mapping of it lasts without the descriptor.
    const Fd termination = watch_for_termination();
    const Task<> terminated = stop_when_readable(loop, termination);
    const Task<> following = follow_monitor(loop, channel, [&](ProxySettings changed) {
        secrets = SecretStore(changed.launch.secrets, changed.secret_values);
        launch.policies = std::move(changed.launch.policies);
    });
    loop.run();
}

}  // namespace

std::string ProxySettings::encode() const {
    json::Writer out;
    out.object([&] { out.field("launch", launch.encode()).key("values").list(secret_values); });
    return out.text();
}

ProxySettings ProxySettings::decode(std::string_view text) {
    const json::Document document(text, "the proxy's settings", json::Encoding::any_bytes);
    return {Launch::decode(document.root()["launch"].view()), document.root()["values"].strings()};
}

void run_proxy(ProxySettings settings, Inheritance& inherited, FdRef channel,
               FdRef log_pipe) noexcept {
    try {
        serve(settings, inherited, channel, log_pipe);
        ::_exit(0);
    } catch (const std::exception& error) {
        log::attempt([&] { sys::send_message(channel, error.what()); });
        ::_exit(1);
    }
}

}  // namespace stockade::egress
