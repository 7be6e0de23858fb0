// The virtual machine monitor. All that is particular to QEMU is here.
#pragma once

#include <string>

#include "runtime/vm/helper.hpp"
#include "runtime/vm/image.hpp"
#include "runtime/vm/machine.hpp"

namespace stockade::vm {

// The tag of the guest's one share.
inline constexpr const char* share_tag = "root";

// All that QEMU has of the host.
struct QemuDescriptors {
    FdRef no_input;
    FdRef log;
    FdRef monitor;
    FdRef link;
    FdRef file_server;
    FdRef console;
    FdRef tap;  // May be empty.
};

// `configured`, or else the distribution's. Throws with the package's name if there is none.
std::string find_qemu(const std::string& configured);
// Throws with the cure if the caller cannot use KVM.
void require_kvm();

// QEMU under the `vmm` profile. Its guest does not run before run_guest().
Helper qemu_helper(const Machine& machine, const Image& image, const QemuDescriptors& descriptors);

// Waits until QEMU has loaded what it needs, empties its root, and lets the guest run. If QEMU has
// ended it does nothing, since the stand-in reports that with the cause.
void run_guest(const Helper& qemu, pid_t pid, FdRef monitor, int timeout_ms);

}  // namespace stockade::vm
