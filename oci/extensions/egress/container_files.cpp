#include "oci/extensions/egress/container_files.hpp"

#include <algorithm>

#include "runtime/snapshot/tree.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci {
namespace {

using Kind = jail::Mount::Kind;

// The folders that make up the image, topmost first.
std::vector<std::string> image_folders(const jail::Root& root) {
    if (!root.overlay)
        return root.path.empty() ? std::vector<std::string>() : std::vector{root.path};
    std::vector<std::string> folders = root.overlay->lowers;
    folders.insert(folders.begin(), root.overlay->upper);
    return folders;
}

const jail::Mount* covering_mount(const jail::Root& root, const std::string& path) {
    const auto found = std::find_if(root.mounts.rbegin(), root.mounts.rend(), [&](auto& mount) {
        return mount.kind != Kind::remount && !mount.copy_up &&
               sys::is_within(path, sys::clean_path(mount.destination));
    });
    return found == root.mounts.rend() ? nullptr : &*found;
}

// `path` with its first symbolic link in the image replaced. Nothing if it passes none.
std::optional<std::string> follow_one_link(const std::vector<std::string>& folders,
                                           const std::string& path) {
    for (size_t end = 0; end != path.npos;) {
        end = path.find('/', end + 1);
        const std::string part = path.substr(0, end);
        Fd entry;
        for (auto folder = folders.begin(); !entry && folder != folders.end(); ++folder) {
            entry = sys::find_in_root(sys::open_directory(FdRef::cwd(), *folder), part,
                                      O_PATH | O_NOFOLLOW);
        }
        if (!entry) break;
        const mode_t mode = sys::status_of(entry).st_mode;
        if (S_ISDIR(mode)) continue;
        if (!S_ISLNK(mode)) break;
        const std::string target = sys::read_link(entry, "");
        const std::string base = target.starts_with('/') ? "" : sys::parent_of(part);
        return sys::clean_path(base + "/" + target + path.substr(part.size()));
    }
    return std::nullopt;
}

// The part of `path` inside the mount that covers it. Empty for the mount point itself.
std::string below(const jail::Mount& mount, const std::string& path) {
    const std::string top = sys::clean_path(mount.destination);
    return top == "/" ? path : path.substr(top.size());
}

Fd open_mounted(const jail::Mount& mount, const std::string& path) {
    if (mount.kind != Kind::bind) return {};
    const std::string rest = below(mount, path);
    // Links in a mounted folder, such as those of a ConfigMap, resolve inside that folder.
    return sys::open_regular_in_root(
        sys::open_at(FdRef::cwd(), rest.empty() ? "/" : mount.source, O_PATH | O_DIRECTORY),
        rest.empty() ? mount.source : rest);
}

std::optional<egress::ContainerFile> read_file(const jail::Root& root, const std::string& path) {
    constexpr int most_links = 40;
    const std::vector<std::string> folders = image_folders(root);
    std::optional<std::string> step = path;
    for (int links = 0; step && links < most_links; ++links) {
        if (const jail::Mount* mount = covering_mount(root, *step)) {
            const Fd file = open_mounted(*mount, *step);
            if (!file) return std::nullopt;
            // The files of procfs have no size, and reading one may block.
            const struct stat status = sys::status_of(file);
            const auto unfollowed =
                sys::status_at(FdRef::cwd(), mount->source + below(*mount, *step));
            const bool is_direct = links == 0 && unfollowed && sys::same_file(*unfollowed, status);
            return egress::ContainerFile{status.st_size == 0 ? "" : sys::read_all(file, path),
                                         is_direct && (status.st_mode & S_IROTH) != 0};
        }
        step = follow_one_link(folders, *step);
    }
    if (folders.empty()) return std::nullopt;
    const Fd file = root.overlay ? snapshot::open_merged(folders, path)
                                 : sys::open_regular_in_root(
                                       sys::open_directory(FdRef::cwd(), root.path), path);
    if (!file) return std::nullopt;
    return egress::ContainerFile{sys::read_all(file, path), true};
}

// Docker runs its resolver only on networks that a user has made. It writes that into resolv.conf
// after we have read the file, but keeps the container's settings in the same folder.
bool gets_dockers_resolver(const std::string& resolv_conf) {
    const std::string path = sys::join_path(sys::parent_of(resolv_conf), "hostconfig.json");
    try {
        const Fd file = sys::open_regular_in_root(sys::open_directory(FdRef::cwd(), "/"), path);
        if (!file) return false;
        const json::Document settings(sys::read_all(file, path), path);
        const std::string network = settings.root()["NetworkMode"].string();
        constexpr std::string_view built_in[] = {"", "default", "bridge", "host", "none"};
        return std::ranges::count(built_in, network) == 0 && !network.starts_with("container:");
    } catch (const Error& error) {
        log::debug("{}", error.what());
        return false;
    }
}

}  // namespace

std::optional<egress::ContainerFile> read_in_root(const jail::Root& root, const std::string& path) {
    try {
        return read_file(root, sys::clean_path(path));
    } catch (const SysError& error) {
        // The container could not open it either.
        constexpr int unreadable[] = {EACCES, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR};
        if (std::ranges::count(unreadable, error.number()) == 0) throw;
        log::debug("{}", error.what());
        return std::nullopt;
    }
}

std::string mounted_resolv_conf(const jail::Root& root) {
    const std::string path = "/etc/resolv.conf";
    const jail::Mount* mount = covering_mount(root, path);
    if (mount == nullptr || mount->destination != path) return {};
    const Fd file = open_mounted(*mount, path);
    if (!file) return {};
    return sys::read_all(file, mount->source) +
           (gets_dockers_resolver(mount->source) ? "\nnameserver 127.0.0.11\n" : "");
}

}  // namespace stockade::oci
