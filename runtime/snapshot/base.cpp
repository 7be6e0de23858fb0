#include "runtime/snapshot/base.hpp"

#include <linux/magic.h>
#include <sys/mount.h>

#include <algorithm>

#include "runtime/policy/written.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/mount.hpp"
#include "runtime/sys/mount_table.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

// The options of the overlay whose root `dir` is; none if it is any other directory.
std::vector<std::string> overlay_options(FdRef dir) {
    if (sys::filesystem_type(dir) != OVERLAYFS_SUPER_MAGIC || !sys::is_mount_root(dir)) return {};
    const std::string mounts = sys::read_file(FdRef::cwd(), "/proc/self/mountinfo");
    const auto line = text::value_after(mounts, fmt::format("{} ", sys::mount_id(dir)));
    const auto fields = text::words(line.value_or(""));
    constexpr size_t root_field = 2;
    if (fields.size() <= root_field || fields[root_field] != "/") return {};
    std::vector<std::string> options;
    for (const std::string_view each : text::split(fields.back(), ',')) {
        options.push_back(sys::unescape_mount_field(each));
    }
    return options;
}

// Podman shortens a long list of image layers to paths that start at its overlay folder.
std::string absolute(const std::string& rootfs, std::string_view path) {
    if (path.starts_with('/')) return std::string(path);
    return sys::join_path(sys::parent_of(sys::parent_of(rootfs)), path);
}

// The topmost lower directory, skipping the one that Docker adds for each container.
std::string top_of_image(const std::string& rootfs, std::string_view lowers) {
    for (const std::string_view lower : text::words(lowers, ":")) {
        if (!lower.starts_with('/') && !lower.starts_with("l/")) break;
        const Fd dir(::open(absolute(rootfs, lower).c_str(), O_PATH | O_CLOEXEC));
        if (!dir) break;
        std::string path = sys::read_link(FdRef::cwd(), sys::descriptor_path(dir));
        if (!path.ends_with("-init/diff")) return path;
    }
    return {};
}

// An engine mounts a root for each container, or copies it to a folder named by a long random id.
// Such a path says nothing about the image.
bool is_made_for_one_container(const std::string& rootfs, FdRef dir) {
    constexpr size_t id_length = 64;
    return sys::is_mount_root(dir) ||
           std::ranges::any_of(text::words(rootfs, "/"), [](std::string_view name) {
               return name.size() == id_length &&
                      name.find_first_not_of("0123456789abcdef") == name.npos;
           });
}

}  // namespace

Base Base::at(const std::string& rootfs) {
    Base base{.rootfs = rootfs};
    const Fd dir = sys::open_at(FdRef::cwd(), rootfs, O_PATH | O_DIRECTORY);
    std::string lowers;
    for (const std::string& option : overlay_options(dir)) {
        if (option == "userxattr") base.user_xattrs = true;
        if (const auto upper = policy::after(option, "upperdir=")) {
            base.upper = absolute(rootfs, *upper);
        }
        for (const std::string_view key : {"lowerdir=", "lowerdir+="}) {
            if (const auto lower = policy::after(option, key)) lowers.append(*lower).append(":");
        }
    }
    if (!lowers.empty()) {
        base.hint = top_of_image(rootfs, lowers);
    } else if (!is_made_for_one_container(rootfs, dir)) {
        base.hint = rootfs;
    }
    // The path is of no use if the overlay was mounted by descriptor, or in another namespace.
    if (base.upper.starts_with("/proc/") || ::access(base.upper.c_str(), F_OK) < 0) {
        base.upper.clear();
    }
    return base;
}

bool is_other_image(const Layer& layer, const std::string& image, const Base& base) {
    const bool has_hints = !layer.base.empty() && !base.hint.empty();
    if (has_hints && layer.base == base.hint) return false;
    if (layer.image.empty() || image.empty()) return has_hints;
    // A tag may have moved to another image, which only an overlay's lower directories show.
    return layer.image != image || (has_hints && !base.upper.empty());
}

Node Base::changes() const {
    // A non-recursive copy of the mount also shows the files that other mounts cover. An ordinary
    // user cannot make that copy, and then the walk fails if it meets a mount.
    Fd merged(::open_tree(AT_FDCWD, rootfs.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
    if (!merged) merged = sys::open_directory(FdRef::cwd(), rootfs);
    return Node::of_engine(std::move(merged), sys::open_directory(FdRef::cwd(), upper),
                           user_xattrs ? overlay_prefix : "trusted.overlay.");
}

}  // namespace stockade::snapshot
