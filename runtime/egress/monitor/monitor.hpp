#pragma once

#include <list>

#include "runtime/egress/control.hpp"
#include "runtime/egress/monitor/proxy_process.hpp"

namespace stockade::egress {

// The privileged half of stockade-egress. It never reads the container's traffic. It keeps the
// proxy running, and does for it what needs files: the log, the secrets and the control socket.
class Monitor {
public:
    // Returns once the firewall is installed in `netns`, while the proxy is still starting.
    Monitor(const Launch& launch, Fd netns);
    Monitor(const Monitor&) = delete;
    Monitor& operator=(const Monitor&) = delete;
    ~Monitor();

    std::string certificate() const { return inherited_.authority.certificate(); }

    // Returns once the proxy serves, or throws why it does not.
    void await_proxy();
    // Returns when SIGTERM arrives, or when `runtime` is given and closes.
    void run(FdRef runtime);

private:
    struct Client {
        Fd socket;
        bool is_watching = false;
    };

    void run_timers();
    void serve_client(Client& client);
    void change(const ControlRequest& request);
    void check_secret_files();
    void check_login_file();
    void apply_settings();
    void replace_proxy(const std::string& reason = {});
    void start_proxy();
    void flush_log();
    void announce(const Event& notice);
    Status status() const;
    int timeout_ms() const;

    Fd signals_;
    ProxySettings settings_;
    CertifiedHosts certified_;
    LogWriter log_;
    Inheritance inherited_;
    Fd listener_;
    std::list<Client> clients_;
    std::optional<ProxyProcess> proxy_;  // Empty while a restart is delayed.

    // Times are those of sys::monotonic_ms.
    std::int64_t started_at_ = 0;
    std::int64_t restart_at_ = 0;
    std::int64_t restart_delay_ms_ = 0;
    std::int64_t tick_at_ = 0;  // 0: nothing needs to be looked at again.
    std::int64_t prune_at_ = 0;
    std::int64_t last_line_at_ = 0;
    std::uint64_t restarts_ = 0;
    std::string last_exit_;
    std::uint64_t counted_denials_ = 0;  // Of Counters::skipped_denials.
};

}  // namespace stockade::egress
