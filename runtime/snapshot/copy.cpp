#include "runtime/snapshot/copy.hpp"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#include <set>

#include "runtime/snapshot/progress.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::snapshot {
namespace {

// Contains one link to each file that has several. The other links are made from here, so the path
// of the first need not be resolved again.
constexpr const char* links_folder = "links";
constexpr off_t chunk_size = off_t{16} << 20;

// `on_progress` gets the number of bytes that remain.
template <class OnProgress>
void copy_extent(FdRef from, FdRef to, Extent extent, const OnProgress& on_progress) {
    if (extent.offset > 0) sys::check(::lseek(to.get(), extent.offset, SEEK_SET), "seek");
    while (extent.size > 0) {
        const ssize_t count = sys::check(
            ::sendfile(to.get(), from.get(), &extent.offset, std::min(extent.size, chunk_size)),
            "copy");
        if (count == 0) throw SysError(ESTALE, "copy a file that shrinks");
        extent.size -= count;
        on_progress(extent.size);
    }
}

class Copier {
public:
    Copier(const Node& root, FdRef folder, Budget& budget)
        : budget_(budget),
          progress_("saving", [&root] { return measure(root); }),
          links_(sys::open_directory(folder, links_folder)) {}

    void copy(const Node& node, FdRef dir, const std::string& name) {
        const Attributes attributes = node.attributes();
        charge_entry(budget_, attributes);
        progress_.reach(budget_.spent());
        const Fd made = node.with_path_in_errors([&] { return make(node, dir, name); });
        if (!made) return;
        if (node.is_directory()) {
            node.for_each_child([&](const Node& child) { copy(child, made, child.name()); });
        }
        node.with_path_in_errors([&] { write_attributes(attributes, made); });
    }

private:
    // Empty for a whiteout or a further hard link, which need no attributes.
    Fd make(const Node& node, FdRef dir, const std::string& name) {
        const struct stat& status = node.status();
        if (node.is_deletion()) {
            make_whiteout(dir, name);
            return {};
        }
        if (node.is_directory() || status.st_nlink < 2) return make_inode(node, dir, name);

        const std::string link = fmt::format("{}-{}", status.st_dev, status.st_ino);
        Fd made;
        if (linked_.insert(link).second) made = make_inode(node, links_, link);
        sys::check(::linkat(links_.get(), link.c_str(), dir.get(), name.c_str(), 0), "link");
        return made;
    }

    Fd make_inode(const Node& node, FdRef dir, const std::string& name) {
        const mode_t type = node.status().st_mode & S_IFMT;
        if (type == S_IFREG) {
            Fd file(sys::check(
                ::openat(dir.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                "create"));
            if (node.status().st_size > 0) copy_and_charge(node, file);
            return file;
        }
        if (type == S_IFDIR) {
            sys::check(::mkdirat(dir.get(), name.c_str(), 0700), "create");
        } else if (type == S_IFLNK) {
            sys::check(::symlinkat(node.link_target().c_str(), dir.get(), name.c_str()), "create");
        } else {
            sys::check(::mknodat(dir.get(), name.c_str(), type, node.status().st_rdev), "create");
        }
        Fd made = sys::open_at(dir, name, O_PATH | O_NOFOLLOW);
        if (node.is_opaque()) make_opaque(made);
        if (node.is_implied()) mark_implied(made);
        return made;
    }

    void copy_and_charge(const Node& node, FdRef to) {
        const Fd from = node.open_content();
        const off_t size = node.status().st_size;
        can_clone_ = can_clone_ && ::ioctl(to.get(), FICLONE, from.get()) == 0;
        off_t end = 0;
        for (Extent extent; (extent = next_extent(from, end, size)).size > 0;) {
            budget_.charge(extent.size - (end == 0 ? std::min<off_t>(extent.size, block_size) : 0));
            if (!can_clone_) {
                copy_extent(from, to, extent,
                            [&](off_t left) { progress_.reach(budget_.spent() - left); });
            }
            end = extent.offset + extent.size;
        }
        if (end < size) sys::check(::ftruncate(to.get(), size), "set the size");
    }

    Budget& budget_;
    Progress progress_;
    Fd links_;
    std::set<std::string> linked_;
    bool can_clone_ = true;
};

}  // namespace

void copy_tree(const Node& root, FdRef folder, Budget& budget, const std::string& name) {
    sys::make_directory(folder, links_folder, 0700);
    Copier(root, folder, budget).copy(root, folder, name);
    sys::remove_tree(folder, links_folder);
}

void copy_content(const Node& file, FdRef to) {
    const Fd from = file.open_content();
    const off_t size = file.status().st_size;
    for (Extent next; (next = next_extent(from, next.offset + next.size, size)).size > 0;) {
        copy_extent(from, to, next, [](off_t) {});
    }
    sys::check(::ftruncate(to.get(), size), "set the size");
}

void charge_entry(Budget& budget, const Attributes& attributes) {
    budget.charge(block_size);
    std::uint64_t bytes = 0;
    for (const Xattr& xattr : attributes.xattrs) bytes += xattr.name.size() + xattr.value.size();
    budget.charge(bytes);
}

}  // namespace stockade::snapshot
