#include "runtime/library/mount_tree.hpp"

#include <algorithm>
#include <climits>

#include "runtime/sys/error.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::library {
namespace {

constexpr int max_links = 40;  // The kernel's own limit.

// Adds the components of `path` to a stack, with the first on top.
void push_components(std::vector<std::string>& stack, std::string_view path) {
    const auto names = text::words(path, "/");
    stack.insert(stack.end(), names.rbegin(), names.rend());
}

// Returns whether any place has changed.
bool follow_links(std::vector<ResolvedMount>& mounts, const std::vector<jail::Link>& links) {
    const MountTree tree(mounts, links);
    bool changed = false;
    for (ResolvedMount& mount : mounts) {
        std::string place = in_context(fmt::format("mount on '{}'", mount.destination),
                                       [&] { return tree.resolve(mount.destination, &mount); });
        changed = changed || place != mount.place;
        mount.place = std::move(place);
    }
    return changed;
}

}  // namespace

MountTree::MountTree(const std::vector<ResolvedMount>& mounts, const std::vector<jail::Link>& links)
    : links_(links) {
    for (const ResolvedMount& mount : mounts) mounts_.emplace(mount.place, &mount);
}

std::optional<std::string> MountTree::on_host(const std::string& place,
                                              const ResolvedMount* ignored) const {
    for (std::string top = place; top != "/"; top = sys::parent_of(top)) {
        for (auto [entry, end] = mounts_.equal_range(top); entry != end; ++entry) {
            const ResolvedMount& mount = *entry->second;
            if (&mount == ignored) continue;
            if (!mount.is_bind()) return std::nullopt;
            return mount.source + place.substr(top.size());
        }
    }
    return std::nullopt;
}

std::optional<std::string> MountTree::link_at(const std::string& place,
                                              const ResolvedMount* ignored) const {
    const auto own = std::ranges::find(links_, place, &jail::Link::path);
    if (own != links_.end()) return own->target;
    const auto file = on_host(place, ignored);
    char target[PATH_MAX];
    const ssize_t size = file ? ::readlink(file->c_str(), target, sizeof target) : -1;
    if (size <= 0) return std::nullopt;
    return std::string(target, size);
}

std::string MountTree::resolve(const std::string& path, const ResolvedMount* ignored) const {
    std::vector<std::string> remaining;
    push_components(remaining, path);
    std::string place = "/";
    for (int links_left = max_links; !remaining.empty();) {
        std::string next = sys::clean_path(sys::join_path(place, remaining.back()));
        remaining.pop_back();
        const auto target = link_at(next, ignored);
        if (!target) {
            place = std::move(next);
            continue;
        }
        if (--links_left < 0) throw SysError(ELOOP, "follow '{}'", next);
        if (target->starts_with('/')) place = "/";
        push_components(remaining, *target);
    }
    return place;
}

void order_mounts(std::vector<ResolvedMount>& mounts, const std::vector<jail::Link>& links) {
    for (ResolvedMount& mount : mounts) mount.place = mount.destination;
    // A mount that moves brings its links along, and those can move other mounts.
    for (int rounds_left = max_links; follow_links(mounts, links); --rounds_left) {
        if (rounds_left == 0) throw Error("the mounts lead into each other through links");
    }
    std::ranges::stable_sort(mounts, {}, &ResolvedMount::place);
    const auto same = std::ranges::adjacent_find(mounts, {}, &ResolvedMount::place);
    if (same == mounts.end()) return;
    const std::string& second = std::next(same)->destination;
    if (second == same->destination) {
        throw Error("mount on '{}': the destination is given twice", second);
    }
    throw Error("mount on '{}': it would hide the mount on '{}', since both lead to '{}'", second,
                same->destination, same->place);
}

}  // namespace stockade::library
