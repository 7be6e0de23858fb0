#include "runtime/snapshot/upper.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <iterator>

#include "runtime/snapshot/access.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::snapshot {
namespace {

Fd open_path(const std::string& path) {
    return sys::open_at(FdRef::cwd(), path, O_PATH | O_DIRECTORY);
}

// An ordinary user can give away files only to the container's own users.
Attributes basic_attributes(FdRef model, const Owners& owners, bool is_root) {
    const struct stat status = sys::status_of(model);
    Attributes attributes{status.st_mode, status.st_uid, status.st_gid, status.st_atim,
                          status.st_mtim};
    if (is_root) return attributes;
    if (!owners.to_container(IdKind::user, status.st_uid)) attributes.uid = ::geteuid();
    if (!owners.to_container(IdKind::group, status.st_gid)) attributes.gid = ::getegid();
    return attributes;
}

void copy_attributes(FdRef model, FdRef target, const Owners& owners, bool is_root) {
    Attributes attributes = basic_attributes(model, owners, is_root);
    attributes.xattrs = read_xattrs(model);
    std::erase_if(attributes.xattrs, [](const Xattr& xattr) {
        const bool is_mark =
            xattr.name.starts_with(overlay_prefix) && !xattr.name.starts_with(escaped_prefix);
        // A host's folder may have attributes that only its own filesystem knows, as on NFS.
        const bool is_portable =
            xattr.name.starts_with("user.") || xattr.name.starts_with("trusted.") ||
            xattr.name.starts_with("security.") || xattr.name.starts_with("system.posix_acl_");
        return is_mark || !is_portable || xattr.name.starts_with("trusted.overlay.");
    });
    write_attributes(attributes, target);
}

// Visits only directories that both the snapshot and the image have. Returns whether it made any.
bool add_implied(const Node& snapshot, FdRef image, FdRef upper, const Owners& owners,
                 bool is_root) {
    std::vector<std::string> common;
    std::ranges::set_intersection(snapshot.names(), sys::list_directory(image),
                                  std::back_inserter(common));
    bool made_any = false;
    for (const std::string& name : common) {
        const auto status = sys::status_at(image, name);
        const auto node = status && S_ISDIR(status->st_mode) ? snapshot.child(name) : std::nullopt;
        if (!node || !node->is_directory()) continue;
        const Fd original = sys::open_at(image, name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
        sys::make_directory(upper, name, 0700);
        const Fd copy = sys::open_at(upper, name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
        const bool has_children =
            !node->hides_image() && add_implied(*node, original, copy, owners, is_root);
        if (has_children || node->is_implied()) {
            copy_attributes(node->is_implied() ? original : node->descriptor(), copy, owners,
                            is_root);
            made_any = true;
        } else {
            sys::check(::unlinkat(upper.get(), name.c_str(), AT_REMOVEDIR), "remove '{}'", name);
        }
    }
    return made_any;
}

void add_implied(const std::vector<std::string>& lowers, FdRef upper, const Owners& owners,
                 bool is_root) {
    // A walk raises our limit on descriptors, which the container must not inherit.
    rlimit limit{};
    sys::check(::getrlimit(RLIMIT_NOFILE, &limit), "read the limit on descriptors");
    const Undo restore([&] { ::setrlimit(RLIMIT_NOFILE, &limit); });
    std::vector<Fd> roots;
    for (size_t i = 0; i + 1 < lowers.size(); ++i) roots.push_back(open_path(lowers[i]));
    if (roots.empty()) return;
    add_implied(Node::of_layers(std::move(roots)), open_path(lowers.back()), upper, owners,
                is_root);
}

}  // namespace

void make_upper(const Store& store, const std::string& path, const std::vector<std::string>& lowers,
                const Owners& owners, bool has_implied) {
    const std::string draft = path + ".new";
    if (!sys::make_directory(store.folder(), draft, 0700)) {
        remove_files(store, draft);
        sys::make_directory(store.folder(), draft, 0700);
    }
    const Fd upper = sys::open_at(store.folder(), draft, O_PATH);
    const auto listed =
        std::find_if(lowers.begin(), lowers.end() - 1,
                     [](const std::string& lower) { return !is_marked_implied(open_path(lower)); });
    const Fd model = open_path(*listed);
    const bool is_root = ::geteuid() == 0;
    const auto fill = [&] {
        if (has_implied) add_implied(lowers, upper, owners, is_root);
        copy_attributes(model, upper, owners, is_root);
    };
    const Attributes root = basic_attributes(model, owners, is_root);
    if (!has_implied && root.uid == ::geteuid() && root.gid == ::getegid()) {
        fill();
    } else {
        with_file_access(fill);
    }
    move(store, draft, path);
}

}  // namespace stockade::snapshot
