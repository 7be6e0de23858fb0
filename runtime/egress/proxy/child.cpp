#include "runtime/egress/proxy/child.hpp"

#include <malloc.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>

#include "runtime/egress/companion.hpp"
#include "runtime/egress/control.hpp"
#include "runtime/egress/firewall.hpp"
#include "runtime/egress/proxy/confinement.hpp"
#include "runtime/egress/proxy/server.hpp"
#include "runtime/egress/trust.hpp"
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

// A relay frees its buffers after each read. By default malloc returns them to the kernel at once,
// and the next read then pays a page fault for every 4 KiB.
void keep_freed_buffers() {
    ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
    ::mallopt(M_TRIM_THRESHOLD, 2 << 20);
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
    keep_freed_buffers();
    log::attempt(raise_oom_score);
}

std::string authorization_for(const ProxySettings& settings) {
    return settings.proxy_login.empty() ? "" : basic_credentials(settings.proxy_login);
}

// They are read again at each restart.
std::string read_trusted_certificates(const Launch& launch) {
    const std::string& bundle = launch.trusted_certificates;
    std::string trusted = bundle.empty() ? "" : sys::read_file(FdRef::cwd(), bundle) + "\n";
    for (const std::string& path : launch.ca_files) trusted += read_ca_file(path);
    return trusted;
}

// Any failure stops the proxy. The monitor then starts one that has the new settings.
Task<> follow_monitor(asio::io_context& loop, FdRef channel,
                      std::function<void(ProxySettings)> apply) {
    Descriptor descriptor(loop.get_executor(), channel.get());
    try {
        for (;;) {
            sys::send_message(channel, proxy_is_ready);
            co_await readable(descriptor);
            const auto document = receive_document(channel);
            if (!document) break;
            apply(ProxySettings::decode(*document));
        }
    } catch (const std::exception& error) {
        log::attempt([&] { sys::send_message(channel, error.what()); });
    }
    descriptor.release();
    loop.stop();
}

[[noreturn]] void serve(ProxySettings& settings, Inheritance& inherited, FdRef channel,
                        FdRef log_pipe) {
    Launch& launch = settings.launch;
    const bool dials_from_host = launch.policies.dials_from_host();
    separate_from_monitor(launch, inherited, {channel.get(), log_pipe.get()});
    if (launch.company_proxy || !inherited.authority.certificate().empty()) {
        inherited.authority.trust(read_trusted_certificates(launch));
    }
    confine(dials_from_host);

    SecretStore secrets(launch.secrets, settings.secret_values);
    AuditLog log(log_pipe, inherited.counters);
    asio::io_context loop(BOOST_ASIO_CONCURRENCY_HINT_UNSAFE);
    Services services{.launch = launch,
                      .secrets = secrets,
                      .authority = inherited.authority,
                      .log = log,
                      .proxy_authorization = authorization_for(settings),
                      .network{loop.get_executor(), dials_from_host ? 0 : proxy_mark},
                      .synthetic_addresses{launch.policies, inherited.names_file, after_ms(0)}};
    inherited.names_file.reset();  // The mapping of it lasts without the descriptor.
    Server server(services, std::move(inherited.capture));
    Descriptor termination(loop.get_executor(), watch_for_sigterm().release());
    call_when_readable(termination, [&] { loop.stop(); });
    spawn(loop.get_executor(), follow_monitor(loop, channel, [&](ProxySettings changed) {
              secrets = SecretStore(changed.launch.secrets, changed.secret_values);
              services.proxy_authorization = authorization_for(changed);
              launch.policies = std::move(changed.launch.policies);
              server.recheck();
          }));
    loop.run();
    server.end_all();
    // Nothing is destroyed, since the suspended tasks refer to all of the above.
    ::_exit(0);
}

}  // namespace

Fd watch_for_sigterm() {
    sigset_t signals{};
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGTERM);
    sys::check(::sigprocmask(SIG_BLOCK, &signals, nullptr), "block SIGTERM");
    return Fd(sys::check(::signalfd(-1, &signals, SFD_CLOEXEC), "watch for SIGTERM"));
}

std::string ProxySettings::encode() const {
    json::Writer out;
    out.object([&] {
        out.field("launch", launch.encode()).key("values").list(secret_values);
        out.field("login", proxy_login);
    });
    return out.text();
}

ProxySettings ProxySettings::decode(std::string_view text) {
    const json::Document document(text, "the proxy's settings", json::Encoding::any_bytes);
    const json::Node root = document.root();
    return {Launch::decode(root["launch"].view()), root["values"].strings(),
            root["login"].string()};
}

void run_proxy(ProxySettings settings, Inheritance& inherited, FdRef channel,
               FdRef log_pipe) noexcept {
    try {
        serve(settings, inherited, channel, log_pipe);
    } catch (const std::exception& error) {
        log::attempt([&] { sys::send_message(channel, error.what()); });
        ::_exit(1);
    }
}

}  // namespace stockade::egress
