#include <sys/mount.h>
#include <sys/statvfs.h>

#include "runtime/jail/layers/building.hpp"
#include "runtime/jail/layers/layers.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::jail::layers {
namespace {

using enum sys::Depth;

Fd find_existing(FdRef root, const std::string& path) {
    try {
        return sys::find_in_root(root, path, O_PATH);
    } catch (const SysError& error) {
        if (error.number() != ENOTDIR) throw;
        return {};
    }
}

// Only a path that does not exist may be skipped.
template <class Protect>
void for_each_existing(const std::vector<std::string>& paths, const Context& context,
                       const Protect& protect) {
    for (const std::string& path : paths) {
        try {
            if (const Fd place = find_existing(context.root, path)) protect(place);
        } catch (const SysError& error) {
            throw Error("'{}': {}", path, error.what());
        }
    }
}

void protect_from_writing(const Plan& plan, Context& context) {
    for_each_existing(plan.root->read_only_paths, context, [&](FdRef place) {
        if (is_root(context, place)) {
            return sys::set_mount_attributes(place, MOUNT_ATTR_RDONLY, 0, single);
        }
        const Fd tree = sys::clone_tree(place, "", recursive);
        sys::set_mount_attributes(tree, MOUNT_ATTR_RDONLY, 0, single);
        sys::attach_tree(tree, place);
    });
}

void mask(const Plan& plan, Context& context) {
    std::vector<std::string> paths = plan.root->masked_paths;
    if (plan.root->asks_for_masks) {
        const std::string more =
            sys::read_all(context.request(Message::Kind::need_masks, 0), "the paths to mask");
        for (const std::string_view path : text::words(more, {"\0", 1})) paths.emplace_back(path);
    }
    Fd null;
    for_each_existing(paths, context, [&](FdRef place) {
        if (S_ISDIR(sys::status_of(place).st_mode)) {
            if (is_root(context, place)) throw SysError(EINVAL, "mask the root");
            return sys::mount_filesystem(
                context.proc, {"tmpfs", "tmpfs", MS_RDONLY, plan.root->mask_data}, place);
        }
        // If /dev/null were a link into /proc, masking would bind that file writable.
        if (!null) null = find_null_device(context);
        if (!null) throw Error("the container's /dev/null is not the null device");
        sys::attach_tree(sys::clone_tree(null, "", single), place);
    });
}

void finish_root(const Plan& plan, Context& context) {
    const Root& root = *plan.root;
    for (const Fd& mount : std::exchange(context.read_only_later, {})) {
        sys::set_mount_attributes(mount, MOUNT_ATTR_RDONLY, 0, single);
    }
    // Last, since a shared root cannot be pivoted, nor an unbindable one be bound from.
    if (root.propagation != 0) sys::set_propagation(context.root, root.propagation);
    if (!root.read_only) return;
    sys::set_mount_attributes(context.root, MOUNT_ATTR_RDONLY, 0, single);
    struct statvfs status{};
    sys::check(::statvfs("/", &status), "examine the root");
    if ((status.f_flag & ST_RDONLY) == 0) throw Error("the root is still writable");
}

}  // namespace

constexpr Layer read_only_paths{
    "read-only-paths",
    [](const Plan& plan) { return plan.root && !plan.root->read_only_paths.empty(); },
    protect_from_writing};

constexpr Layer masked_paths{
    "masked-paths",
    [](const Plan& plan) {
        return plan.root && (!plan.root->masked_paths.empty() || plan.root->asks_for_masks);
    },
    mask};

constexpr Layer root_flags{"root-flags", has_root, finish_root};

}  // namespace stockade::jail::layers
