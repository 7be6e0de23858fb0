// stockade-egress: the proxy of one network namespace. The runtime starts it; see launch.hpp.
#include <openssl/crypto.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <csignal>

#include "runtime/egress/netns.hpp"
#include "runtime/egress/proxy/confinement.hpp"
#include "runtime/egress/proxy/server.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::egress {
namespace {

const FdRef control(control_fd);

void raise_file_limit() {
    rlimit files{};
    sys::check(::getrlimit(RLIMIT_NOFILE, &files), "read the limit on open files");
    files.rlim_cur = files.rlim_max;
    sys::check(::setrlimit(RLIMIT_NOFILE, &files), "raise the limit on open files");
}

Fd watch_for_termination() {
    sigset_t signals{};
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGTERM);
    sys::check(::sigprocmask(SIG_BLOCK, &signals, nullptr), "block SIGTERM");
    return Fd(sys::check(::signalfd(-1, &signals, SFD_CLOEXEC), "watch for SIGTERM"));
}

Task<> stop_when_readable(Loop& loop, FdRef descriptor) {
    Watch watch(loop, descriptor);
    co_await watch.readable();
    loop.stop();
}

void run() {
    const Launch launch = Launch::decode(sys::read_all(Fd(launch_fd), "the proxy's settings"));
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    raise_file_limit();
    // The host's openssl.cnf may load modules, which the jail could not.
    ::OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr);

    char go = 0;
    if (sys::receive_message(control, {&go, 1}).size == 0) return;
    const bool dials_from_host = launch.policies.dials_from_host();
    Fd netns(netns_fd);
    gain_privilege_over(netns);
    std::signal(SIGCHLD, SIG_IGN);
    Installer installer(netns, dials_from_host);
    if (!dials_from_host) {
        sys::check(::setns(netns.get(), CLONE_NEWNET), "enter the container's network namespace");
    }
    netns.reset();
    SecretStore secrets(launch);
    confine(dials_from_host);

    Loop loop;
    AuditLog log(loop, launch.owner, Fd(log_fd), Fd(older_log_fd), launch.log_max_bytes);
    const Server server(loop, launch, secrets, log, installer.finish());
    const Fd termination = watch_for_termination();
    const Task<> terminated = stop_when_readable(loop, termination);
    const Task<> orphaned = launch.ends_with_us ? stop_when_readable(loop, control) : Task<>();
    sys::send_message(control, LaunchResult{.certificate = secrets.certificate()}.encode());
    loop.run();
}

}  // namespace
}  // namespace stockade::egress

int main() {
    using namespace stockade;
    struct stat status{};
    if (::fstat(egress::control_fd, &status) < 0 || !S_ISSOCK(status.st_mode)) {
        log::write(log::Level::error, "stockade-egress is started by stockade, not by hand");
        return 2;
    }
    try {
        egress::run();
        return 0;
    } catch (const std::exception& error) {
        const egress::LaunchResult failure{.error = error.what()};
        log::attempt([&] { sys::send_message(egress::control, failure.encode()); });
        return 1;
    }
}
