#include "runtime/snapshot/archiver/tree_builder.hpp"

#include <algorithm>

#include "runtime/snapshot/copy.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

// What the records of directories may take in memory until the end.
constexpr size_t max_recorded_bytes = size_t{1} << 30;
constexpr int max_links = 40;

Path joined(Path dir, const std::string& name) {
    dir.push_back(name);
    return dir;
}

// Nothing unless `root` has a directory there that is not implied itself.
std::optional<Attributes> listed_attributes(const Node* root, const Path& path) {
    if (root == nullptr) return std::nullopt;
    std::deque<Node> ancestors;
    const Node* node = root;
    for (const std::string& name : path) {
        auto next = node->child(name);
        if (!next || !next->is_directory()) return std::nullopt;
        node = &ancestors.emplace_back(std::move(*next));
    }
    return node->is_implied() ? std::nullopt : std::optional(node->attributes());
}

}  // namespace

TreeBuilder::TreeBuilder(FdRef folder, const std::string& name, const IdTranslator& ids,
                         Budget& budget)
    : ids_(ids), budget_(budget) {
    budget_.charge(block_size);
    sys::make_directory(folder, name, 0700);
    root_ = sys::open_directory(folder, name);
    record({}, std::nullopt);
}

void TreeBuilder::record(Path path, std::optional<Attributes> attributes) {
    size_t xattr_bytes = 0;
    if (attributes) {
        for (const auto& [name, value] : attributes->xattrs)
            xattr_bytes += name.size() + value.size();
    }
    budget_.charge(xattr_bytes);
    recorded_bytes_ += sizeof attributes + xattr_bytes;
    for (const std::string& part : path) recorded_bytes_ += sizeof(std::string) + part.size();
    if (recorded_bytes_ > max_recorded_bytes) throw Error("too many directories");
    directories_[std::move(path)] = std::move(attributes);
}

// Does nothing if there is a file of that name, unless that is a whiteout.
void TreeBuilder::make_directory(FdRef dir, const Path& dir_path, const std::string& name) {
    const auto existing = sys::status_at(dir, name);
    if (existing && !is_whiteout(*existing)) return;
    if (dir_path.size() == max_tree_depth)
        throw Error("deeper than {} directories", max_tree_depth);
    budget_.charge(block_size);
    if (existing) sys::remove_file(dir, name);
    sys::make_directory(dir, name, 0700);
    if (existing) make_opaque(sys::open_directory(dir, name));
    record(joined(dir_path, name), std::nullopt);
}

// The kernel never follows a link here: each step opens one name without following it.
TreeBuilder::Directory TreeBuilder::open(const Path& path, bool make) {
    Directory dir{sys::open_directory(root_, ".")};
    std::deque<std::string> rest(path.begin(), path.end());
    for (int links = 0; !rest.empty();) {
        const std::string name = std::move(rest.front());
        rest.pop_front();
        if (name == "." || (name == ".." && dir.path.empty())) continue;
        if (name == "..") {
            dir.fd = sys::open_directory(dir.fd, "..");
            dir.path.pop_back();
            continue;
        }
        if (make) make_directory(dir.fd, dir.path, name);
        Fd next = sys::open_beneath(dir.fd, name, O_PATH | O_NOFOLLOW, sys::Follow::nothing);
        const mode_t mode = sys::status_of(next).st_mode;
        if (S_ISDIR(mode)) {
            dir.fd = std::move(next);
            dir.path.push_back(name);
            continue;
        }
        if (!S_ISLNK(mode))
            throw Error("its path leads through '{}', which is not a directory", name);
        if (++links > max_links) throw SysError(ELOOP, "follow '{}'", name);
        const std::string target = sys::read_link(next, "");
        const auto parts = text::words(target, "/");
        for (size_t i = parts.size(); i-- > 0;) rest.emplace_front(parts[i]);
        if (target.starts_with('/')) dir = {sys::open_directory(root_, ".")};
    }
    return dir;
}

// An entry changes only what is in its directory, so that directory is still good for the next.
void TreeBuilder::enter_parent(const Path& path) {
    if (path.empty()) throw Error("the root must be a directory");
    const Path parent(path.begin(), path.end() - 1);
    if (!dir_.fd || parent != dir_.path) dir_ = open(parent, true);
}

void TreeBuilder::remove(const std::string& name) {
    const auto existing = sys::status_at(dir_.fd, name);
    if (!existing) return;
    sys::remove_tree(dir_.fd, name);
    const Path path = joined(dir_.path, name);
    auto below = directories_.lower_bound(path);
    while (below != directories_.end() && below->first.size() >= path.size() &&
           std::equal(path.begin(), path.end(), below->first.begin())) {
        below = directories_.erase(below);
    }
}

void TreeBuilder::add_directory(const Path& path, Attributes attributes) {
    if (path.empty()) return record({}, std::move(attributes));
    enter_parent(path);
    const auto existing = sys::status_at(dir_.fd, path.back());
    if (existing && !S_ISDIR(existing->st_mode) && !is_whiteout(*existing)) remove(path.back());
    make_directory(dir_.fd, dir_.path, path.back());
    record(joined(dir_.path, path.back()), std::move(attributes));
}

void TreeBuilder::add_file(const Path& path, const Attributes& attributes,
                           const std::function<Fd(FdRef, const std::string&)>& make) {
    enter_parent(path);
    remove(path.back());
    charge_entry(budget_, attributes);
    apply(attributes, make(dir_.fd, path.back()));
}

void TreeBuilder::add_hard_link(const Path& path, Path target) {
    if (target.empty()) throw Error("a hard link cannot lead to the root");
    const std::string target_name = std::move(target.back());
    target.pop_back();
    enter_parent(path);
    const Directory target_dir = open(target, false);
    const auto status = sys::status_at(target_dir.fd, target_name);
    if (!status || is_whiteout(*status)) {
        throw Error("a hard link to '{}', which the archive does not contain", target_name);
    }
    // GNU tar writes a file that it is given twice as a link to itself.
    if (target_dir.path == dir_.path && target_name == path.back()) return;
    remove(path.back());
    budget_.charge(block_size);
    sys::check(
        ::linkat(target_dir.fd.get(), target_name.c_str(), dir_.fd.get(), path.back().c_str(), 0),
        "link");
}

void TreeBuilder::add_deletion(const Path& path) {
    enter_parent(path);
    const auto existing = sys::status_at(dir_.fd, path.back());
    if (!existing) {
        budget_.charge(block_size);
        make_whiteout(dir_.fd, path.back());
    } else if (S_ISDIR(existing->st_mode)) {
        make_opaque(sys::open_directory(dir_.fd, path.back()));
    }
}

void TreeBuilder::add_opaque_mark(const Path& directory) {
    dir_ = open(directory, true);
    if (!dir_.path.empty()) make_opaque(dir_.fd);
}

// These come last, since new files would change a directory's time and inherit its ACL.
bool TreeBuilder::finish(const Node* below) {
    constexpr timespec now{0, UTIME_NOW};
    bool has_implied = false;
    for (const auto& each : directories_) {
        const Path& path = each.first;
        in_context(fmt::format("'{:.200}'", text::join(path, "/")), [&] {
            const Fd dir = open(path, false).fd;
            if (const auto listed = each.second ? each.second : listed_attributes(below, path)) {
                return apply(*listed, dir);
            }
            mark_implied(dir);
            has_implied = has_implied || !path.empty();
            apply({S_IFDIR | 0755, ids_.to_file(IdKind::user, 0), ids_.to_file(IdKind::group, 0),
                   now, now},
                  dir);
        });
    }
    return has_implied;
}

}  // namespace stockade::snapshot
