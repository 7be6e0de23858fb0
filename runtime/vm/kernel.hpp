// Finds the distribution's kernel that a guest boots.
#pragma once

#include <string>
#include <vector>

namespace stockade::vm {

struct Kernel {
    std::string version;
    std::string image;    // FOLDER/boot/vmlinuz-VERSION
    std::string modules;  // FOLDER/lib/modules/VERSION
};

// The running version if `folder` has it, or else its newest that has modules. Throws if none.
Kernel find_kernel(const std::string& folder);
// The kernel whose image is `path`, which lies in a folder of that layout.
Kernel kernel_at(const std::string& path);

// Throws if this build of our program, or this kernel, could not be a guest's.
void require_bootable(const Kernel& kernel);
// Throws if a guest with this kernel could have no network.
void require_network_modules(const Kernel& kernel);

// The modules that a guest needs to reach the host, in an order in which they load, relative to
// `kernel.modules`. It takes every other module from the file server.
std::vector<std::string> boot_module_files(const Kernel& kernel);

}  // namespace stockade::vm
