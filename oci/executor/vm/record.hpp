// ROOT/ID/vm.json: what later commands need to know of a container's VM.
#pragma once

#include <optional>
#include <string>

#include "oci/state/container.hpp"
#include "runtime/vm/control.hpp"
#include "runtime/vm/limits.hpp"

namespace stockade::oci::in_vm {

// The stand-in listens on it, in the container's folder.
inline constexpr const char* control_socket = "vm.sock";

struct VmRecord {
    // Nothing if create ended before it saved one.
    static std::optional<VmRecord> find(const Container& container);
    static VmRecord load(const Container& container);
    void save(const Container& container) const;

    vm::Accelerator accelerator = vm::Accelerator::kvm;
    vm::Size size;
    std::uint64_t memory_ceiling = 0;  // The highest limit that `update` may set.
    std::string kernel;
    sys::ProcessIdentity qemu;
    sys::ProcessIdentity file_server;

    // Only for a network namespace that was joined, and so outlives the container.
    std::string netns_path;
    ino_t netns = 0;
    std::string forwarding;  // As it was before any VM changed it.
};

// Throws "container not running" if the stand-in has ended.
vm::Control connect(const Container& container);

}  // namespace stockade::oci::in_vm
