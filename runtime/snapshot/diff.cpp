#include "runtime/snapshot/diff.hpp"

#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::snapshot {
namespace {

using Report = std::function<void(Change, const Node&)>;

std::string read_part(FdRef file, off_t offset) {
    std::string part(size_t{64} << 10, '\0');
    part.resize(sys::check(::pread(file.get(), part.data(), part.size(), offset), "read"));
    return part;
}

// Whether `other` has the same bytes wherever `file` has no hole.
bool matches_data(FdRef file, FdRef other, off_t size) {
    for (Extent extent; (extent = next_extent(file, extent.offset, size)).size > 0;) {
        const std::string part = read_part(file, extent.offset);
        if (part.empty() || part != read_part(other, extent.offset)) return false;
        extent.offset += static_cast<off_t>(part.size());
    }
    return true;
}

void compare_entry(const Node* before, const Node& after, const Report& report) {
    if (after.is_deletion()) {
        if (before == nullptr || !before->is_deletion()) report(Change::deleted, after);
        return;
    }
    const bool was_directory = before != nullptr && before->is_directory();
    if (after.is_opaque() && !(was_directory && before->hides_image())) {
        report(Change::replaced, after);
    } else if (after.is_directory() && !after.hides_image() && before != nullptr &&
               (!was_directory || before->is_opaque())) {
        report(Change::reverted, after);
    } else if (before == nullptr || !same_file_state(*before, after)) {
        report(Change::written, after);
    }
    if (after.is_directory()) compare(was_directory ? before : nullptr, after, report);
}

}  // namespace

bool same_content(const Node& one, const Node& other) {
    const struct stat& a = one.status();
    const struct stat& b = other.status();
    if (S_ISLNK(a.st_mode)) return one.link_target() == other.link_target();
    if (!S_ISREG(a.st_mode)) return a.st_rdev == b.st_rdev;
    if (a.st_size != b.st_size) return false;
    const Fd first = one.open_content();
    const Fd second = other.open_content();
    return matches_data(first, second, a.st_size) && matches_data(second, first, a.st_size);
}

bool same_file_state(const Node& one, const Node& other) {
    if (sys::same_file(one.status(), other.status())) return true;
    const Attributes a = one.attributes();
    const Attributes b = other.attributes();
    if (a.mode != b.mode || a.uid != b.uid || a.gid != b.gid || a.xattrs != b.xattrs) return false;
    // A directory's time changes with its entries, which are reported themselves.
    if (one.is_directory()) return true;
    return a.modified.tv_sec == b.modified.tv_sec && a.modified.tv_nsec == b.modified.tv_nsec &&
           other.with_path_in_errors([&] { return same_content(one, other); });
}

std::string_view name_of(Change change) {
    constexpr std::string_view names[] = {"written", "deleted", "replaced", "reverted"};
    return names[static_cast<int>(change)];
}

void compare(const Node* before, const Node& after, const Report& report) {
    for (const std::string& name : all_names(before, after)) {
        const auto old = before != nullptr ? before->child(name) : std::nullopt;
        if (const auto current = after.child(name)) {
            compare_entry(old ? &*old : nullptr, *current, report);
        } else if (old && !after.hides_image()) {
            report(Change::reverted, *old);
        } else if (old && !old->is_deletion()) {
            report(Change::deleted, *old);
        }
    }
}

void compare(const Trees* before, const Trees& after, const Report& report) {
    const Trees none;
    const Trees& old = before != nullptr ? *before : none;
    const auto visit = [&](const std::string& path, const Node* from, const Node& to,
                           bool is_gone) {
        compare(from, to, [&](Change change, const Node& node) {
            // What lies below another volume's mount point is hidden from the container.
            const std::string changed = node.path();
            for (const auto& [other, tree] : after) {
                if (other.size() > path.size() && sys::is_within(changed, other)) return;
            }
            report(is_gone ? Change::reverted : change, node);
        });
    };
    for (const auto& [path, tree] : after) {
        const auto found = old.find(path);
        visit(path, found != old.end() ? &found->second : nullptr, tree, false);
    }
    for (const auto& [path, tree] : old) {
        if (!after.contains(path)) visit(path, nullptr, tree, true);
    }
}

}  // namespace stockade::snapshot
