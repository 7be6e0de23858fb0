// Finds kernel modules in a lib/modules/VERSION folder. The host does so for the initramfs, and
// the guest whenever its kernel asks for one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/sys/fd.hpp"

namespace stockade::vm {

class ModuleIndex {
public:
    explicit ModuleIndex(FdRef folder);

    bool is_built_in(std::string_view name) const;
    // The files to load for a module, in order, relative to the folder. Empty if it is not there.
    // Only depmod's modules.dep tells what a module needs; an unpacked package has none.
    std::vector<std::string> files_of(std::string_view name) const;
    // The modules that an alias such as "fs-overlay" stands for; without any, the name itself.
    std::vector<std::string> resolve(const std::string& alias) const;
    // The modules that `name` wants to have loaded first, though it does not link to them.
    std::vector<std::string> soft_dependencies(std::string_view name) const;

private:
    std::string read(const char* name) const;

    FdRef folder_;
    std::string listed_;  // modules.dep, or else modules.order.
};

// "virtio_net" for "kernel/drivers/net/virtio-net.ko.xz".
std::string module_name(std::string_view path);

}  // namespace stockade::vm
