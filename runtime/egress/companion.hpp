// Starting and stopping stockade-egress.
#pragma once

#include "runtime/cgroup/cgroup.hpp"
#include "runtime/egress/launch.hpp"
#include "runtime/egress/log_files.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::egress {

inline constexpr const char* companion_name = "stockade-egress";

// A new proxy. It does nothing before start(), and ends if we do, so it can be recorded first.
class NewProxy {
public:
    NewProxy(const Launch& launch, FdRef netns, const LogFiles& log,
             const cgroup::Entry& cgroups = {});

    const sys::Process& process() const { return process_; }

    // Returns once the firewall is up and the proxy is jailed, with its authority's certificate.
    std::string start();

private:
    Fd control_;
    sys::Process process_;
};

// Lets the proxy log its open connections, and waits until it is gone.
void stop_proxy(const sys::Process& proxy);

}  // namespace stockade::egress
