// stockade-egress serves one network namespace. The runtime starts it; see launch.hpp.
#include <openssl/crypto.h>
#include <sys/prctl.h>

#include <csignal>

#include "runtime/egress/monitor/monitor.hpp"
#include "runtime/egress/netns.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::egress {
namespace {

void run(FdRef runtime) {
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    ::prctl(PR_SET_NAME, "egress-monitor");
    // The host's openssl.cnf may load modules, which the jailed proxy could not.
    ::OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr);

    const auto settings = receive_document(runtime);
    if (!settings) return;
    const Launch launch = Launch::decode(*settings);
    char mark = 0;
    Fd netns = sys::receive_message(runtime, {&mark, 1}).attached;
    if (!netns) return;
    gain_privilege_over(netns);
    sys::check(::prctl(PR_SET_DUMPABLE, 0), "keep the secrets out of core dumps");
    Monitor monitor(launch, std::move(netns));
    // There are two results: one once the firewall is installed, and one once the proxy serves.
    sys::send_message(runtime, LaunchResult{.certificate = monitor.certificate()}.encode());
    monitor.await_proxy();
    // Even if the runtime has gone, other containers of the namespace may need us by now.
    log::attempt([&] { sys::send_message(runtime, LaunchResult().encode()); });
    monitor.run(launch.ends_with_us ? runtime : FdRef());
}

}  // namespace
}  // namespace stockade::egress

int main() {
    using namespace stockade;
    const FdRef runtime(egress::runtime_fd);
    struct stat status{};
    if (::fstat(runtime.get(), &status) < 0 || !S_ISSOCK(status.st_mode)) {
        log::write(log::Level::error, "stockade-egress is started by stockade, not by hand");
        return 2;
    }
    try {
        egress::run(runtime);
        return 0;
    } catch (const std::exception& error) {
        const egress::LaunchResult failure{.error = error.what()};
        log::attempt([&] { sys::send_message(runtime, failure.encode()); });
        return 1;
    }
}
