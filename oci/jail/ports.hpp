// `--publish` and `--host-port`: single TCP ports between the jail's loopback and the caller's.
// The jail's network namespace stays empty. A process outside the jail relays each direction.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "oci/jail/relay.hpp"
#include "runtime/library/run.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::oci {

struct PortPair {
    std::uint16_t on_host = 0;
    std::uint16_t in_jail = 0;

    bool operator==(const PortPair&) const = default;
};

struct Ports {
    // From the values of the two flags. Throws if they conflict.
    static Ports parse(const std::vector<std::string>& published,
                       const std::vector<std::string>& host_ports);

    std::vector<PortPair> published;
    std::vector<PortPair> host_ports;
};

class PortForwarding final : public library::JailSetup {
public:
    // Starts to listen on the published ports.
    explicit PortForwarding(const Ports& ports);
    ~PortForwarding() override { stop(); }

    void adjust(jail::Plan& plan) override;
    void on_mounted(const sys::Process& jailed) override;

private:
    void start_relay(const std::vector<Route>& routes, JailSide side, const sys::Process& jailed);
    void stop();

    std::vector<PortPair> host_ports_;
    std::vector<Route> published_;
    sys::Pipe running_;  // The relays stop when it is closed, and so also if we are killed.
    std::vector<sys::Process> relays_;
};

}  // namespace stockade::oci
