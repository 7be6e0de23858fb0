#include "runtime/vm/image.hpp"

#include <sys/auxv.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstring>
#include <ctime>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/vm/modules.hpp"

namespace stockade::vm {
namespace {

constexpr std::string_view image_prefix = "vmlinuz-";
constexpr size_t max_part_size = size_t{1} << 30;

// In an order in which they load. The guest takes every other module from the file server.
constexpr std::string_view boot_modules[] = {"virtio",         "virtio_ring", "virtio_mmio",
                                             "virtio_console", "fuse",        "virtiofs"};

// An archive in the cpio format that the kernel unpacks, "newc".
class Initramfs {
public:
    explicit Initramfs(std::string start) : bytes_(std::move(start)) { pad(); }

    void add(std::string_view path, mode_t mode, std::string_view content = {}) {
        if (path.starts_with('/')) path.remove_prefix(1);
        // Inode, mode, uid, gid, links, time, size, four device numbers, name size and checksum.
        bytes_ += fmt::format("070701{0:08x}{1:08x}{0:08x}{0:08x}{2:08x}{0:08x}{3:08x}{0:032x}", 0,
                              mode, 1, content.size());
        bytes_ += fmt::format("{:08x}{:08x}{}", path.size() + 1, 0, path);
        bytes_ += '\0';
        pad();
        bytes_ += content;
        pad();
    }

    std::string finish() {
        add("TRAILER!!!", 0);
        return std::move(bytes_);
    }

private:
    void pad() { bytes_.resize((bytes_.size() + 3) / 4 * 4); }

    std::string bytes_;
};

std::vector<std::string> boot_module_files(const Kernel& kernel, FdRef folder) {
    const ModuleIndex index(folder);
    std::vector<std::string> all;
    for (const std::string_view name : boot_modules) {
        const std::vector<std::string> files = index.files_of(name);
        if (files.empty() && !index.is_built_in(name)) {
            throw Error("vm.kernel: Linux {} in '{}' has no {}, which a guest needs",
                        kernel.version, kernel.modules, name);
        }
        for (const std::string& file : files) {
            if (std::ranges::find(all, file) == all.end()) all.push_back(file);
        }
    }
    return all;
}

std::string read_whole(FdRef dir, const std::string& path) {
    return sys::read_file(dir, path, max_part_size);
}

std::string make_initramfs(const Kernel& kernel, const std::string& extra) {
    Initramfs archive(extra.empty() ? "" : read_whole(FdRef::cwd(), extra));
    archive.add(guest_init_path, S_IFREG | 0555, read_whole(FdRef::cwd(), sys::executable_path()));
    archive.add(guest_modprobe_path, S_IFLNK | 0777, guest_init_path);
    archive.add("boot-modules", S_IFDIR | 0755);
    const Fd folder = sys::open_directory(FdRef::cwd(), kernel.modules);
    int position = 0;
    for (const std::string& file : boot_module_files(kernel, folder)) {
        archive.add(fmt::format("boot-modules/{:02}-{}", position++, sys::base_name(file)),
                    S_IFREG | 0444, read_whole(folder, file));
    }
    return archive.finish();
}

// It changes whenever one of the files is replaced or rewritten.
std::string fingerprint(std::initializer_list<std::string> paths) {
    std::string facts;
    for (const std::string& path : paths) {
        if (path.empty()) continue;
        const struct stat status = sys::status_of(sys::open_at(FdRef::cwd(), path, O_PATH));
        facts += fmt::format("{} {} {} {}.{}\n", path, status.st_ino, status.st_size,
                             status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    }
    return fmt::format("{:016x}", std::hash<std::string>()(facts));
}

// Whoever can write to it chooses what every guest runs.
Fd open_cache(const std::string& path) {
    sys::make_directories(path, 0755);
    Fd folder = sys::open_directory(FdRef::cwd(), path);
    const struct stat status = sys::status_of(folder);
    if (status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
        throw Error("'{}' must be ours, and writable by nobody else", path);
    }
    return folder;
}

// The caller has the lock, so one temporary name is enough, and the next build reuses a leftover.
void publish(FdRef folder, const std::string& name, std::string_view content) {
    constexpr const char* temporary = ".building";
    const Fd file =
        sys::open_at(folder, temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600);
    sys::write_all(file, content, name);
    // QEMU reads it as another user.
    sys::check(::fchmod(file.get(), 0444 | S_IWUSR), "set the mode of '{}'", name);
    sys::check(::fsync(file.get()), "write '{}'", name);
    sys::check(::renameat(folder.get(), temporary, folder.get(), name.c_str()), "make '{}'", name);
}

// An image that is still wanted is built again.
void remove_old_images(FdRef folder) {
    constexpr std::time_t month = std::time_t{30} * 24 * 3600;
    for (const std::string& name : sys::list_directory(folder)) {
        if (!name.ends_with(".kernel") && !name.ends_with(".initramfs")) continue;
        const auto status = sys::status_at(folder, name);
        if (status && status->st_mtime < std::time(nullptr) - month) sys::remove_file(folder, name);
    }
}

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
    boot_module_files(kernel, sys::open_directory(FdRef::cwd(), kernel.modules));
}

Image find_image(const Kernel& kernel, const std::string& extra_initramfs,
                 const std::string& cache) {
    const std::string stem =
        fmt::format("{}-{}", kernel.version,
                    fingerprint({kernel.image, extra_initramfs, sys::executable_path()}));
    const std::string kernel_name = stem + ".kernel";
    const std::string initramfs_name = stem + ".initramfs";
    in_context("vm.cache", [&] {
        const Fd folder = open_cache(cache);
        const auto is_built = [&] {
            return sys::status_at(folder, kernel_name) && sys::status_at(folder, initramfs_name);
        };
        if (is_built()) return;
        sys::lock(folder);
        if (is_built()) return;
        log::attempt([&] { remove_old_images(folder); });
        // A copy, since some distributions let only root read the original.
        publish(folder, kernel_name, read_whole(FdRef::cwd(), kernel.image));
        publish(folder, initramfs_name, make_initramfs(kernel, extra_initramfs));
    });
    return {sys::join_path(cache, kernel_name), sys::join_path(cache, initramfs_name)};
}

}  // namespace stockade::vm
