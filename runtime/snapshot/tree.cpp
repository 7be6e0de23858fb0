#include "runtime/snapshot/tree.hpp"

#include <sys/resource.h>
#include <sys/xattr.h>

#include <algorithm>
#include <deque>
#include <iterator>
#include <set>

#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::snapshot {
namespace {

// Empty if there is no such file.
Fd look_up(FdRef dir, const std::string& name) {
    return sys::find_in_root(dir, name, O_PATH | O_NOFOLLOW, sys::Follow::nothing);
}

using Inodes = std::set<std::pair<dev_t, ino_t>>;

std::uint64_t measure(const Node& node, Inodes& linked) {
    const struct stat& status = node.status();
    if (!node.is_directory() && status.st_nlink > 1 &&
        !linked.emplace(status.st_dev, status.st_ino).second) {
        return block_size;
    }
    std::uint64_t size = std::max<std::uint64_t>(status.st_blocks * S_BLKSIZE, block_size);
    if (node.is_directory()) {
        node.for_each_child([&](const Node& child) { size += measure(child, linked); });
    }
    return size;
}

}  // namespace

void allow_many_descriptors() {
    rlimit limit{};
    if (::getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
}

Node Node::of_directory(Fd directory, std::string path) {
    std::vector<Fd> files;
    files.push_back(std::move(directory));
    return of_layers(std::move(files), std::move(path));
}

Node Node::of_layers(std::vector<Fd> layers, std::string path) {
    Node root;
    root.root_path_ = std::move(path);
    root.files_ = std::move(layers);
    root.status_ = sys::status_of(root.files_.at(0));
    return root;
}

Node Node::of_engine(Fd merged, Fd upper, std::string_view prefix) {
    Node root = of_directory(std::move(merged), "/");
    root.engine_upper_ = std::move(upper);
    root.engine_prefix_ = prefix;
    return root;
}

std::string Node::path() const {
    if (parent_ == nullptr) return root_path_;
    std::vector<const Node*> ancestors;
    for (const Node* node = this; node->parent_ != nullptr; node = node->parent_) {
        ancestors.push_back(node);
    }
    std::string joined = ancestors.back()->parent_->root_path_;
    if (joined == "/") joined.clear();
    for (size_t i = ancestors.size(); i-- > 0;) joined.append("/").append(ancestors[i]->name_);
    return joined;
}

bool Node::is_implied() const {
    return is_directory() && engine_prefix_.empty() && is_marked_implied(files_[0]);
}

bool Node::was_copied_up() const {
    return S_ISREG(status_.st_mode) && ::getxattr(sys::descriptor_path(files_[0]).c_str(),
                                                  "user.overlay.origin", nullptr, 0) >= 0;
}

bool Node::is_copy_of_another(const Node& lower) const {
    const std::string origin = read_xattr(files_[0], "user.overlay.origin");
    alignas(file_handle) char space[sizeof(file_handle) + MAX_HANDLE_SZ];
    auto* handle = reinterpret_cast<file_handle*>(space);
    handle->handle_bytes = MAX_HANDLE_SZ;
    int mount_id = 0;
    return !origin.empty() &&
           ::name_to_handle_at(lower.descriptor().get(), "", handle, &mount_id, AT_EMPTY_PATH) ==
               0 &&
           !origin.ends_with(std::string_view(space + sizeof(file_handle), handle->handle_bytes));
}

Attributes Node::attributes() const {
    Attributes result{status_.st_mode, status_.st_uid, status_.st_gid, status_.st_atim,
                      status_.st_mtim};
    for (Xattr& xattr : with_path_in_errors([&] { return read_xattrs(files_[0]); })) {
        if (xattr.name.starts_with(overlay_prefix)) {
            if (!engine_prefix_.empty()) {
                xattr.name.replace(0, overlay_prefix.size(), escaped_prefix);
            }
            if (!xattr.name.starts_with(escaped_prefix)) continue;
        }
        result.xattrs.push_back(std::move(xattr));
    }
    return result;
}

std::string Node::link_target() const {
    return sys::read_link(files_[0], "");
}

Fd Node::open_content() const {
    const std::string path = sys::descriptor_path(files_[0]);
    // O_NOATIME is refused for a file of another user.
    if (Fd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOATIME)}) return file;
    return Fd(sys::check(::open(path.c_str(), O_RDONLY | O_CLOEXEC), "open"));
}

std::vector<std::string> Node::names() const {
    if (parent_ == nullptr) allow_many_descriptors();
    return with_path_in_errors([&] {
        if (engine_upper_) return sys::list_directory(engine_upper_);
        std::vector<std::string> all;
        for (const Fd& dir : files_) {
            const auto known = static_cast<std::ptrdiff_t>(all.size());
            for (std::string& each : sys::list_directory(dir)) all.push_back(std::move(each));
            std::inplace_merge(all.begin(), all.begin() + known, all.end());
        }
        all.erase(std::unique(all.begin(), all.end()), all.end());
        return all;
    });
}

std::optional<Node> Node::child(const std::string& name) const {
    if (depth_ == max_tree_depth) {
        throw Error("'{:.60}...': deeper than {} directories", path(), max_tree_depth);
    }
    Node node;
    node.parent_ = this;
    node.name_ = name;
    node.depth_ = depth_ + 1;
    node.engine_prefix_ = engine_prefix_;
    const bool found = node.with_path_in_errors([&] {
        return engine_prefix_.empty() ? node.find_in_layers(*this) : node.find_in_engine(*this);
    });
    if (!found || (hides_image_ && node.is_deletion())) return std::nullopt;
    node.hides_image_ = hides_image_ || node.opaque_;
    node.opaque_ = node.opaque_ && !hides_image_;
    return node;
}

bool Node::find_in_layers(const Node& parent) {
    for (const Fd& dir : parent.files_) {
        Fd file = look_up(dir, name_);
        if (!file) continue;
        const struct stat status = sys::status_of(file);
        if (files_.empty()) {
            status_ = status;
        } else if (!S_ISDIR(status.st_mode)) {
            opaque_ = true;
            break;
        }
        files_.push_back(std::move(file));
        opaque_ = is_directory() && read_xattr(files_.back(), "user.overlay.opaque") == "y";
        if (opaque_ || !is_directory()) break;
    }
    return !files_.empty();
}

bool Node::find_in_engine(const Node& parent) {
    Fd upper = parent.engine_upper_ ? look_up(parent.engine_upper_, name_) : Fd();
    const bool deleted = upper && is_whiteout(sys::status_of(upper));
    Fd file = deleted ? std::exchange(upper, {}) : look_up(parent.files_[0], name_);
    if (!file) return false;
    status_ = sys::status_of(file);
    files_.push_back(std::move(file));
    if (is_directory() && parent.engine_upper_) {
        // A renamed directory is merged with another path of the image, so it is copied whole.
        const std::string prefix(engine_prefix_);
        opaque_ = !upper || read_xattr(upper, prefix + "opaque") == "y" ||
                  !read_xattr(upper, prefix + "redirect").empty();
        if (!opaque_) engine_upper_ = std::move(upper);
    }
    return true;
}

std::vector<std::string> all_names(const Node* one, const Node& other) {
    if (one == nullptr) return other.names();
    std::vector<std::string> names;
    std::ranges::set_union(one->names(), other.names(), std::back_inserter(names));
    return names;
}

Fd open_merged(const std::vector<std::string>& folders, const std::string& path) {
    constexpr int max_links = 40;
    std::vector<Fd> roots;
    roots.reserve(folders.size());
    for (const std::string& each : folders) {
        roots.push_back(sys::open_at(FdRef::cwd(), each, O_PATH | O_DIRECTORY));
    }
    // From the root. It is a deque, since each node points to the one before.
    std::deque<Node> ancestors;
    ancestors.push_back(Node::of_layers(std::move(roots)));
    std::string rest = path;
    for (int links = 0; !rest.empty();) {
        const std::string name = rest.substr(0, rest.find('/'));
        rest.erase(0, name.size() + 1);
        if (!ancestors.back().is_directory()) return {};
        if (name == ".." && ancestors.size() > 1) ancestors.pop_back();
        if (name.empty() || name == "." || name == "..") continue;
        auto next = ancestors.back().child(name);
        if (!next) return {};
        if (!S_ISLNK(next->status().st_mode)) {
            ancestors.push_back(std::move(*next));
            continue;
        }
        if (++links > max_links) return {};
        rest.insert(0, next->link_target() + "/");
        while (rest.starts_with('/') && ancestors.size() > 1) ancestors.pop_back();
    }
    return S_ISREG(ancestors.back().status().st_mode) ? ancestors.back().open_content() : Fd();
}

std::uint64_t measure(const Node& root) {
    Inodes linked;
    return measure(root, linked);
}

std::uint64_t measure(const Trees& trees) {
    std::uint64_t size = 0;
    for (const auto& [path, root] : trees) size += measure(root);
    return size;
}

}  // namespace stockade::snapshot
