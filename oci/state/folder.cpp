#include "oci/state/folder.hpp"

#include <sys/file.h>
#include <sys/mount.h>

#include <algorithm>
#include <climits>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

bool is_id(std::string_view id) {
    const auto allowed = [](char c) {
        return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
               c == '_' || c == '+' || c == '-' || c == '.';
    };
    return !id.empty() && id.size() <= NAME_MAX && id[0] != '.' && std::ranges::all_of(id, allowed);
}

std::string path_of(const std::string& root, const std::string& id) {
    if (!is_id(id)) {
        throw Error(
            "invalid container ID '{}': use 1 to 255 letters, digits and '_+-.', with no dot first",
            id);
    }
    return sys::join_path(root, id);
}

}  // namespace

Folder Folder::claim(const std::string& root, const std::string& id) {
    std::string path = path_of(root, id);
    sys::make_directories(root, 0700);
    if (!sys::make_directory(FdRef::cwd(), path, 0700)) {
        throw Error("container with given ID already exists: '{}'", id);
    }
    Undo release([&] { ::rmdir(path.c_str()); });
    Folder folder(path, sys::open_at(FdRef::cwd(), path, O_PATH | O_DIRECTORY | O_NOFOLLOW));
    folder.lock();
    // Between mkdir and the lock, one command may have deleted it and another made it anew.
    const bool lost = folder.is_gone() || sys::status_at(folder.fd(), file::state);
    release.commit();
    if (lost) throw Error("container '{}' was deleted while it was being created", id);
    return folder;
}

std::optional<Folder> Folder::find(const std::string& root, const std::string& id) {
    std::string path = path_of(root, id);
    Fd fd = sys::open_if_exists(FdRef::cwd(), path, O_PATH | O_DIRECTORY | O_NOFOLLOW);
    if (!fd) return std::nullopt;
    return Folder(std::move(path), std::move(fd));
}

std::vector<std::string> Folder::list(const std::string& root) {
    const Fd dir = sys::open_if_exists(FdRef::cwd(), root, O_PATH | O_DIRECTORY);
    if (!dir) return {};
    std::vector<std::string> ids = sys::list_directory(dir);
    std::erase_if(ids, [](const std::string& name) { return !is_id(name); });
    return ids;
}

void Folder::lock() {
    if (lock_) return;
    Fd held = sys::open_directory(fd_, ".");
    sys::lock(held);
    lock_ = std::move(held);
}

bool Folder::is_busy() const {
    return !lock_ && ::flock(sys::open_directory(fd_, ".").get(), LOCK_SH | LOCK_NB) < 0;
}

bool Folder::is_gone() const {
    const auto named = sys::status_at(FdRef::cwd(), path_);
    return !named || !sys::same_file(*named, sys::status_of(fd_));
}

void Folder::remove() {
    if (sys::status_at(fd_, file::mount_point)) {
        const std::string mounted = sys::join_path(path_, file::mount_point);
        if (::umount2(mounted.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) < 0 && errno != EINVAL) {
            throw SysError(errno, "unmount '{}'", mounted);
        }
    }
    // The state files go first, so that no command opens a container whose other files are missing.
    sys::remove_file(fd_, file::spare_state);
    sys::remove_file(fd_, file::state);
    sys::remove_tree(FdRef::cwd(), path_);
    unlock();
}

}  // namespace stockade::oci
