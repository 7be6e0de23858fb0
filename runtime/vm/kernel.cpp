#include "runtime/vm/kernel.hpp"

#include <sys/auxv.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstring>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/vm/guest/layout.hpp"
#include "runtime/vm/modules.hpp"

namespace stockade::vm {
namespace {

constexpr std::string_view image_prefix = "vmlinuz-";
constexpr std::string_view boot_modules[] = {"virtio",         "virtio_ring", "virtio_mmio",
                                             "virtio_console", "fuse",        "virtiofs"};

Kernel kernel_in(const std::string& folder, const std::string& version) {
    Kernel kernel{version, sys::join_path(folder, fmt::format("boot/{}{}", image_prefix, version)),
                  sys::join_path(folder, "lib/modules/" + version)};
    // Debian 13's packages have only /usr/lib.
    if (::access(kernel.modules.c_str(), F_OK) < 0) {
        kernel.modules = sys::join_path(folder, "usr/lib/modules/" + version);
    }
    return kernel;
}

bool is_complete(const Kernel& kernel) {
    return ::access(kernel.image.c_str(), F_OK) == 0 && ::access(kernel.modules.c_str(), F_OK) == 0;
}

// The module's files, of which a built-in one has none. Throws if the kernel lacks it.
std::vector<std::string> require_module(const Kernel& kernel, const ModuleIndex& index,
                                        std::string_view name, std::string_view needed_by) {
    std::vector<std::string> files = index.files_of(name);
    if (files.empty() && !index.is_built_in(name)) {
        throw Error("vm.kernel: Linux {} in '{}' has no {}, which {} needs", kernel.version,
                    kernel.modules, name, needed_by);
    }
    return files;
}

}  // namespace

Kernel find_kernel(const std::string& folder) {
    utsname system{};
    sys::check(::uname(&system), "read the kernel's version");
    if (Kernel running = kernel_in(folder, system.release); is_complete(running)) return running;

    Kernel newest;
    const Fd boot = sys::open_if_exists(FdRef::cwd(), sys::join_path(folder, "boot"), O_PATH);
    for (const std::string& name : boot ? sys::list_directory(boot) : std::vector<std::string>()) {
        if (!name.starts_with(image_prefix)) continue;
        Kernel kernel = kernel_in(folder, name.substr(image_prefix.size()));
        const bool is_newer = newest.version.empty() ||
                              ::strverscmp(kernel.version.c_str(), newest.version.c_str()) > 0;
        if (is_newer && is_complete(kernel)) newest = std::move(kernel);
    }
    if (newest.version.empty()) {
        throw Error(
            "vm.kernel: '{}' has no boot/vmlinuz-VERSION with its lib/modules/VERSION; "
            "contrib/vm-kernel.sh unpacks Debian's cloud kernel into a folder",
            folder);
    }
    return newest;
}

Kernel kernel_at(const std::string& path) {
    const std::string name = sys::base_name(path);
    if (name.starts_with(image_prefix)) {
        const std::string folder = sys::parent_of(sys::parent_of(path));
        Kernel kernel = kernel_in(folder, name.substr(image_prefix.size()));
        if (kernel.image == path && is_complete(kernel)) return kernel;
    }
    throw Error("'{}' is not a FOLDER/boot/vmlinuz-VERSION with its FOLDER/lib/modules/VERSION",
                path);
}

void require_bootable(const Kernel& kernel) {
#ifndef __x86_64__
    throw Error("vm: a VM needs an x86-64 host");
#endif
    if (::getauxval(AT_BASE) != 0) {
        throw Error("vm: this build of stockade is not static, so it cannot be a guest's init");
    }
    boot_module_files(kernel);
}

void require_network_modules(const Kernel& kernel) {
    const Fd folder = sys::open_directory(FdRef::cwd(), kernel.modules);
    const ModuleIndex index(folder);
    for (const char* name : guest::network_modules) {
        require_module(kernel, index, name, "a guest's network");
    }
}

std::vector<std::string> boot_module_files(const Kernel& kernel) {
    const Fd folder = sys::open_directory(FdRef::cwd(), kernel.modules);
    const ModuleIndex index(folder);
    std::vector<std::string> all;
    for (const std::string_view name : boot_modules) {
        for (const std::string& file : require_module(kernel, index, name, "a guest")) {
            if (std::ranges::find(all, file) == all.end()) all.push_back(file);
        }
    }
    return all;
}

}  // namespace stockade::vm
