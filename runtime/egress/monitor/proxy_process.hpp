#pragma once

#include "runtime/egress/monitor/log_writer.hpp"
#include "runtime/egress/proxy/child.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::egress {

// One run of the proxy, as the monitor sees it. The proxy reads hostile input, so nothing that it
// sends is parsed here: its lines are only copied to the log.
class ProxyProcess {
public:
    ProxyProcess(const ProxySettings& settings, Inheritance& inherited, LogWriter& log);
    ProxyProcess(const ProxyProcess&) = delete;
    ProxyProcess& operator=(const ProxyProcess&) = delete;

    pid_t pid() const { return process_.pid(); }
    // Readable once it has exited.
    FdRef exit_fd() const { return process_.pidfd(); }
    // Readable when copy_lines() has work.
    FdRef lines_fd() const { return lines_; }

    // Returns once the proxy serves. If it does not, stops it and throws its error.
    void await_start();
    void copy_lines();
    // Returns whether the proxy has confirmed the new settings. If not, call stop().
    bool apply(const ProxySettings& settings);
    // Lets it log its open connections, or kills it if it does not exit. Returns why it ended.
    std::string stop();

private:
    bool await_ready(int patience_ms);
    bool await_readable(FdRef descriptor, int patience_ms);

    LogWriter& log_;
    Counters& counters_;
    Fd channel_;
    Fd lines_;
    sys::Process process_;
    std::string unfinished_line_;
    std::string error_;
};

}  // namespace stockade::egress
