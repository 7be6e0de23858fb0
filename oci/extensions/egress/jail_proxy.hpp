// The egress proxy for commands that have no container.
#pragma once

#include <optional>
#include <string>

#include "oci/jail/ports.hpp"
#include "oci/settings.hpp"
#include "runtime/egress/companion.hpp"
#include "runtime/egress/trust.hpp"
#include "runtime/library/run.hpp"

namespace stockade::oci {

// `stockade jail --egress`. The jail has no network of its own, so the proxy dials from the
// caller's, and it ends with this object.
class JailEgress final : public library::JailSetup {
public:
    JailEgress(const Settings& settings, const std::string& written);
    ~JailEgress() override;

    void adjust(jail::Plan& plan) override;
    void on_mounted(const sys::Process& jailed) override;

private:
    void stop();

    egress::Launch launch_;
    egress::TrustFiles trust_;
    std::optional<egress::NewProxy> proxy_;
    std::optional<PortForwarding> loopback_;
};

// For `doctor`: starts and stops a proxy in a throw-away namespace. Throws what went wrong.
void try_egress_proxy();

}  // namespace stockade::oci
