// Starting and stopping stockade-egress.
#pragma once

#include "runtime/cgroup/cgroup.hpp"
#include "runtime/egress/launch.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::egress {

inline constexpr const char* companion_name = "stockade-egress";

// A new stockade-egress. Before start() it only loads its libraries, and it exits if the runtime
// does. So the caller can make it early, and record it before it does anything.
class NewProxy {
public:
    // `owner` is shown by `ps`.
    explicit NewProxy(const std::string& owner, const cgroup::Entry& cgroups = {});

    const sys::Process& process() const { return process_; }

    // Waits until the firewall is installed. Returns the certificate of the proxy's authority, if
    // it has one. From here on the namespace's traffic waits for the proxy.
    std::string start(const Launch& launch, FdRef netns);
    // Waits until the proxy is jailed and serves, or throws why it does not.
    void await_serving();

private:
    LaunchResult await_result();

    Fd channel_;
    sys::Process process_;
};

// Asks stockade-egress to log its open connections and exit, and waits until it has.
void stop_proxy(const sys::Process& proxy);

}  // namespace stockade::egress
