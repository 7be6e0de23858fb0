// Asks about and changes the policy of a running container, through its monitor's control socket.
#pragma once

#include "oci/extensions/egress/records.hpp"
#include "runtime/egress/control.hpp"

namespace stockade::oci {

class LiveEgress {
public:
    // Throws unless the container has an egress policy.
    static LiveEgress of(const std::string& root, const std::string& id);
    // One for each network namespace with a policy that is in use.
    static std::vector<LiveEgress> all(const std::string& root);

    const GuardedNetns& record() const { return guard_; }
    // The first release's proxy has no monitor. A monitor that was killed is not restarted.
    bool has_running_monitor() const;

    // All of these throw, and say why, unless there is a running monitor.
    egress::Status status(int patience_s = 15) const;
    // Each notice of the log arrives on the result as a document; see egress::receive_document.
    Fd watch() const;

    // Each returns once the change is in force, with the policy as it then is.
    std::string set(const std::string& words);
    std::string add(egress::Rule::Use use, const std::vector<std::string>& rules);
    // Takes the grants and the floor from the operator config as it is now. Returns a phrase for
    // each thing that has changed. If a part cannot be applied, it applies the rest and throws.
    std::vector<std::string> reload();

private:
    LiveEgress(std::string root, GuardedNetns guard)
        : root_(std::move(root)), guard_(std::move(guard)) {}

    Fd connect() const;
    void refresh_record();
    egress::Status send(const egress::Launch& settings, const std::string& cause) const;

    std::string root_;
    GuardedNetns guard_;
};

}  // namespace stockade::oci
