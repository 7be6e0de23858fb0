#include "oci/extensions/extension.hpp"

namespace stockade::oci {

// Each is defined in the folder of its name.
extern const Extension vm_extension;
extern const Extension hardened_extension;
extern const Extension landlock_extension;
extern const Extension egress_extension;
extern const Extension snapshot_extension;
extern const Extension notify_extension;

// They plan, acquire and release in this order.
std::span<const Extension* const> all_extensions() {
    static constexpr const Extension* extensions[] = {
        // First, since it decides whether some of the others are left to a guest.
        &vm_extension,
        // Before the rest, so that they see the capabilities that the process really keeps.
        &hardened_extension,
        // After the jail profile, since each puts its filters first and that profile denies
        // seccomp().
        &landlock_extension,
        // After Landlock, since it adds the proxy's certificates to the rulesets.
        &egress_extension,
        // After egress, so that a slow save-on-exit does not keep the proxy running.
        &snapshot_extension,
        &notify_extension,
    };
    return extensions;
}

}  // namespace stockade::oci
