#include "runtime/egress/monitor/monitor.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>

#include "runtime/egress/grants.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::egress {
namespace {

constexpr int tick_ms = 1000;
constexpr int prune_ms = 60 * 60 * 1000;
// A busy proxy's lines are copied in batches, so that it does not wake the monitor for each one.
constexpr int batch_ms = 5;
// An editor that rewrites a file in place leaves it empty for a moment.
constexpr int settle_ms = 100;
// A proxy that exits within this time of its start is restarted after a growing delay.
constexpr std::int64_t short_life_ms = 10'000;
constexpr std::int64_t first_delay_ms = 50;
constexpr std::int64_t longest_delay_ms = 3000;

Counters& make_shared_counters() {
    void* memory = ::mmap(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw SysError(errno, "share memory with the proxy");
    return *new (memory) Counters;
}

Inheritance prepare(const Launch& launch, const CertifiedHosts& certified, Fd netns) {
    Capture capture = Capture::open(netns, launch);
    return {.netns = std::move(netns),
            .capture = std::move(capture),
            .authority = Authority(certified),
            .counters = make_shared_counters(),
            .names_file = sys::make_memory_file("names", "")};
}

Fd listen_at(const std::string& path) {
    if (path.empty()) return {};
    sys::remove_file(FdRef::cwd(), path);
    const Fd folder = sys::open_directory(FdRef::cwd(), sys::parent_of(path));
    Fd socket = sys::bind_unix(folder, sys::base_name(path), SOCK_SEQPACKET | SOCK_NONBLOCK);
    sys::check(::listen(socket.get(), SOMAXCONN), "listen on '{}'", path);
    return socket;
}

std::vector<std::string> read_secrets(const Launch& launch) {
    std::vector<std::string> values;
    for (const Secret& secret : launch.secrets) {
        values.push_back(in_context(fmt::format("secret '{}'", secret.name),
                                    [&] { return read_secret_file(secret.file); }));
    }
    return values;
}

struct SecretFile {
    explicit SecretFile(const Secret& secret) {
        try {
            value = read_secret_file(secret.file);
        } catch (const Error& failure) {
            error = failure.what();
        }
    }

    std::string value;  // Empty if there is an error.
    std::string error;
};

Event secret_notice(const std::string& name, std::string reason, std::string error = {}) {
    return {.kind = "secret",
            .decision = {.reason = std::move(reason)},
            .error = std::move(error),
            .secrets = {name}};
}

// The company's proxy and the file of its credentials. Empty if it needs none.
std::string login_source(const Launch& launch) {
    const auto& proxy = launch.company_proxy;
    if (!proxy || proxy->credentials_file.empty()) return {};
    return proxy->url() + " " + proxy->credentials_file;
}

// Whether they differ only in what a running proxy can take over.
bool can_change_in_place(const Launch& before, Launch after) {
    after.policies = before.policies;
    after.secrets = before.secrets;
    return after.encode() == before.encode();
}

}  // namespace

Monitor::Monitor(const Launch& launch, Fd netns)
    : signals_(watch_for_sigterm()),
      settings_{launch, read_secrets(launch), read_proxy_login(launch)},
      certified_(CertifiedHosts::needed_by(launch)),
      log_(launch),
      inherited_(prepare(launch, certified_, std::move(netns))),
      listener_(listen_at(launch.control_socket)),
      proxy_(std::in_place, settings_, inherited_, log_),
      started_at_(sys::monotonic_ms()),
      tick_at_(started_at_ + tick_ms) {
    Undo stop([&] { proxy_->stop(); });
    inherited_.capture.firewall(launch).install(inherited_.netns);
    stop.commit();
}

void Monitor::await_proxy() {
    Undo forget([&] { proxy_.reset(); });
    proxy_->await_start();
    forget.commit();
}

Monitor::~Monitor() {
    log::attempt([&] {
        if (proxy_) proxy_->stop();
        proxy_.reset();
        flush_log();
    });
}

void Monitor::run(FdRef runtime) {
    log_.prune_folder();
    prune_at_ = sys::monotonic_ms() + prune_ms;
    enum Source { signals, parent, listener, proxy_exit, proxy_lines, first_client };
    for (;;) {
        std::vector<pollfd> sources;
        for (const FdRef each :
             {FdRef(signals_), runtime, FdRef(listener_), proxy_ ? proxy_->exit_fd() : FdRef(),
              proxy_ ? proxy_->lines_fd() : FdRef()}) {
            sources.push_back({each.get(), POLLIN, 0});
        }
        for (const Client& client : clients_) sources.push_back({client.socket.get(), POLLIN, 0});
        sys::check(sys::retry([&] { return ::poll(sources.data(), sources.size(), timeout_ms()); }),
                   "wait for events");
        const auto is_ready = [&](size_t index) { return sources[index].revents != 0; };
        if (is_ready(signals) || is_ready(parent)) return;

        if (is_ready(proxy_lines)) proxy_->copy_lines();
        if (is_ready(proxy_exit)) replace_proxy();
        size_t index = first_client;
        for (Client& client : clients_) {
            if (is_ready(index++)) serve_client(client);
        }
        clients_.remove_if([](const Client& client) { return !client.socket; });
        if (is_ready(listener)) {
            Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
            if (socket) clients_.push_back({std::move(socket)});
        }

        if (is_ready(proxy_lines)) {
            last_line_at_ = sys::monotonic_ms();
            sys::await_readable(signals_, batch_ms);
        }
        run_timers();
    }
}

void Monitor::run_timers() {
    const std::int64_t now = sys::monotonic_ms();
    if (!proxy_ && now >= restart_at_) start_proxy();
    if (now < tick_at_) return;
    if (tick_at_ != 0) {
        flush_log();
        check_secret_files();
        check_login_file();
    }
    if (now >= prune_at_) {
        log_.prune_folder();
        prune_at_ = now + prune_ms;
    }
    // The proxy skips denials only in a second in which it has logged some. So an idle monitor
    // without secrets need not wake up.
    const bool has_work = now < last_line_at_ + tick_ms || log_.has_unlogged_counts() ||
                          !settings_.launch.secrets.empty() || !settings_.proxy_login.empty();
    tick_at_ = has_work ? now + tick_ms : 0;
}

int Monitor::timeout_ms() const {
    std::int64_t due = tick_at_ != 0 ? tick_at_ : prune_at_;
    if (!proxy_) due = std::min(due, restart_at_);
    return static_cast<int>(std::max<std::int64_t>(due - sys::monotonic_ms(), 0));
}

void Monitor::serve_client(Client& client) {
    log::attempt([&] {
        const auto document = client.is_watching ? std::nullopt : receive_document(client.socket);
        client.is_watching = false;
        if (!document) return;
        try {
            const ControlRequest request = ControlRequest::decode(*document);
            if (request.kind == ControlRequest::Kind::change) change(request);
            flush_log();
            send_document(client.socket, status().encode());
            client.is_watching = request.kind == ControlRequest::Kind::watch;
        } catch (const Error& error) {
            send_document(client.socket, Status::encode_failure(error.what()));
        }
    });
    if (!client.is_watching) client.socket.reset();
}

void Monitor::change(const ControlRequest& request) {
    const Launch before = settings_.launch;
    const Policies& policies = request.settings.policies;
    if (policies.dials_from_host() != before.policies.dials_from_host()) {
        throw Error("upstream=host cannot be changed while the container runs");
    }
    ProxySettings changed{.launch = request.settings, .proxy_login = settings_.proxy_login};
    if (login_source(changed.launch) != login_source(before)) {
        changed.proxy_login = read_proxy_login(changed.launch);
    }
    for (const Secret& secret : changed.launch.secrets) {
        changed.secret_values.push_back(SecretFile(secret).value);
    }
    if (changed.encode() == settings_.encode()) return;

    const std::vector<std::string> live_before = status().live_secrets;
    settings_ = std::move(changed);
    announce({.kind = "policy",
              .decision = {.reason = request.cause},
              .policy = text_of(policies.own),
              .floor = text_of(policies.floor)});
    const std::vector<std::string> live = status().live_secrets;
    for (const std::string& name : live_before) {
        if (std::ranges::count(live, name) == 0) announce(secret_notice(name, "revoked"));
    }
    for (const std::string& name : live) {
        if (std::ranges::count(live_before, name) == 0) announce(secret_notice(name, "restored"));
    }
    if (can_change_in_place(before, settings_.launch)) {
        apply_settings();
    } else if (proxy_) {
        replace_proxy("its settings have changed");
    }
}

// Reading them again is simpler than inotify, and also follows the links that Kubernetes swaps.
void Monitor::check_secret_files() {
    std::vector<Event> notices;
    for (size_t i = 0; i < settings_.secret_values.size(); ++i) {
        const Secret& secret = settings_.launch.secrets[i];
        std::string& value = settings_.secret_values[i];
        if (SecretFile(secret).value == value) continue;
        sys::sleep_ms(settle_ms);
        const SecretFile file(secret);
        if (file.value == value) continue;
        const char* reason = value.empty() ? "restored" : "replaced";
        notices.push_back(
            secret_notice(secret.name, file.value.empty() ? "revoked" : reason, file.error));
        value = file.value;
    }
    if (notices.empty()) return;
    // The notices come second, so that whoever sees one can rely on the change.
    apply_settings();
    for (const Event& notice : notices) announce(notice);
}

// While the file cannot be read, the last credentials stay: without any, nothing would get out.
void Monitor::check_login_file() {
    try {
        const std::string login = read_proxy_login(settings_.launch);
        if (std::exchange(settings_.proxy_login, login) == login) return;
    } catch (const Error&) {
        return;
    }
    apply_settings();
}

// A proxy that does not confirm the settings is replaced, so the old ones never stay in force.
void Monitor::apply_settings() {
    if (proxy_ && !proxy_->apply(settings_)) replace_proxy();
}

// Meanwhile the firewall still leads everything to our listeners, where it waits.
void Monitor::replace_proxy(const std::string& reason) {
    last_exit_ = proxy_->stop();
    if (!reason.empty()) last_exit_ = reason;
    proxy_.reset();
    ++restarts_;
    announce({.kind = "restart", .decision = {.reason = last_exit_}});
    const std::int64_t now = sys::monotonic_ms();
    if (now - started_at_ >= short_life_ms) restart_delay_ms_ = 0;
    restart_at_ = now + restart_delay_ms_;
    restart_delay_ms_ = std::clamp(2 * restart_delay_ms_, first_delay_ms, longest_delay_ms);
}

void Monitor::start_proxy() {
    try {
        proxy_.emplace(settings_, inherited_, log_);
        await_proxy();
        started_at_ = sys::monotonic_ms();
    } catch (const Error& error) {
        restart_at_ = sys::monotonic_ms() + longest_delay_ms;
        if (std::exchange(last_exit_, error.what()) == error.what()) return;
        announce({.kind = "restart",
                  .decision = {.reason = "the proxy could not be started"},
                  .error = last_exit_});
    }
}

void Monitor::flush_log() {
    if (proxy_) proxy_->copy_lines();
    const std::uint64_t skipped = inherited_.counters.skipped_denials;
    log_.count_lost(skipped - std::exchange(counted_denials_, skipped), "");
    log_.refresh();
}

void Monitor::announce(const Event& notice) {
    flush_log();
    const std::string line = log_.append(notice.encode_body());
    for (Client& client : clients_) {
        // A watcher that does not read is dropped.
        if (client.is_watching && !log::attempt([&] { send_document(client.socket, line); })) {
            ::shutdown(client.socket.get(), SHUT_RDWR);
        }
    }
}

Status Monitor::status() const {
    Status status{.settings = settings_.launch,
                  .certified = certified_,
                  .proxy = proxy_ ? proxy_->pid() : 0,
                  .restarts = restarts_,
                  .last_exit = last_exit_,
                  .lost_lines = log_.lost_lines(),
                  .counters = inherited_.counters};
    for (size_t i = 0; i < settings_.secret_values.size(); ++i) {
        if (settings_.secret_values[i].empty()) continue;
        status.live_secrets.push_back(settings_.launch.secrets[i].name);
    }
    return status;
}

}  // namespace stockade::egress
