#include "runtime/vm/image.hpp"

#include <ctime>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::vm {
namespace {

constexpr size_t max_part_size = size_t{1} << 30;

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
    for (const std::string& file : boot_module_files(kernel)) {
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

// This goes by age alone, since an image that is still in use is simply built again.
void remove_old_images(FdRef folder) {
    constexpr std::time_t month = std::time_t{30} * 24 * 3600;
    for (const std::string& name : sys::list_directory(folder)) {
        if (!name.ends_with(".kernel") && !name.ends_with(".initramfs")) continue;
        const auto status = sys::status_at(folder, name);
        if (status && status->st_mtime < std::time(nullptr) - month) sys::remove_file(folder, name);
    }
}

}  // namespace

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
