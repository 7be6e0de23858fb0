#include "runtime/snapshot/archiver/tree_builder.hpp"

#include <deque>

#include "runtime/snapshot/copy.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

// What the records of directories may take in memory until the end.
constexpr size_t max_recorded_bytes = size_t{1} << 30;
constexpr int max_links = 40;

}  // namespace

TreeBuilder::TreeBuilder(FdRef folder, const std::string& name, const IdTranslator& ids,
                         Budget& budget)
    : ids_(ids), budget_(budget) {
    budget_.charge(block_size);
    sys::make_directory(folder, name, 0700);
    root_ = sys::open_directory(folder, name);
}

void TreeBuilder::charge_memory(size_t bytes) {
    recorded_bytes_ += bytes;
    if (recorded_bytes_ > max_recorded_bytes) throw Error("too many directories");
}

void TreeBuilder::set_attributes(Record& record, Attributes attributes) {
    size_t bytes = 0;
    for (const auto& [name, value] : attributes.xattrs) bytes += name.size() + value.size();
    budget_.charge(bytes);
    charge_memory(bytes + attributes.xattrs.size() * sizeof(Xattr));
    record.attributes = std::move(attributes);
}

// Does nothing if there is a file of that name, unless that is a whiteout.
void TreeBuilder::make_directory(const Directory& dir, const std::string& name) {
    const auto existing = sys::status_at(dir.fd, name);
    if (existing && !is_whiteout(*existing)) return;
    if (dir.path.size() == max_tree_depth)
        throw Error("deeper than {} directories", max_tree_depth);
    budget_.charge(block_size);
    charge_memory(2 * sizeof(Record) + name.size());
    if (existing) sys::remove_file(dir.fd, name);
    sys::make_directory(dir.fd, name, 0700);
    if (existing) make_opaque(sys::open_directory(dir.fd, name));
    dir.records.back()->children[name] = std::make_unique<Record>();
}

TreeBuilder::Directory TreeBuilder::open_root() {
    return {sys::open_directory(root_, "."), {}, {&root_record_}};
}

// The kernel never follows a link here: each step opens one name without following it.
TreeBuilder::Directory TreeBuilder::open(const Path& path, bool make) {
    Directory dir = open_root();
    std::deque<std::string> rest(path.begin(), path.end());
    for (int links = 0; !rest.empty();) {
        const std::string name = std::move(rest.front());
        rest.pop_front();
        if (name == "." || (name == ".." && dir.path.empty())) continue;
        if (name == "..") {
            dir.fd = sys::open_directory(dir.fd, "..");
            dir.path.pop_back();
            dir.records.pop_back();
            continue;
        }
        if (make) make_directory(dir, name);
        Fd next = sys::open_beneath(dir.fd, name, O_PATH | O_NOFOLLOW, sys::Follow::nothing);
        const mode_t mode = sys::status_of(next).st_mode;
        if (S_ISDIR(mode)) {
            dir.fd = std::move(next);
            dir.path.push_back(name);
            dir.records.push_back(dir.records.back()->children.at(name).get());
            continue;
        }
        if (!S_ISLNK(mode))
            throw Error("its path leads through '{}', which is not a directory", name);
        if (++links > max_links) throw SysError(ELOOP, "follow '{}'", name);
        const std::string target = sys::read_link(next, "");
        const auto parts = text::words(target, "/");
        for (size_t i = parts.size(); i-- > 0;) rest.emplace_front(parts[i]);
        if (target.starts_with('/')) dir = open_root();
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
    dir_.records.back()->children.erase(name);
}

void TreeBuilder::add_directory(const Path& path, Attributes attributes) {
    if (path.empty()) return set_attributes(root_record_, std::move(attributes));
    enter_parent(path);
    const auto existing = sys::status_at(dir_.fd, path.back());
    if (existing && !S_ISDIR(existing->st_mode) && !is_whiteout(*existing)) remove(path.back());
    make_directory(dir_, path.back());
    set_attributes(*dir_.records.back()->children.at(path.back()), std::move(attributes));
}

void TreeBuilder::add_file(const Path& path, const Attributes& attributes,
                           const std::function<Fd(FdRef, const std::string&)>& make) {
    enter_parent(path);
    remove(path.back());
    charge_entry(budget_, attributes);
    write_attributes(attributes, make(dir_.fd, path.back()));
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

bool TreeBuilder::finish(const Node* below) {
    allow_many_descriptors();
    Path path;
    return finish(root_record_, root_, below, path);
}

// Attributes come last, since new files would change a directory's time and inherit its ACL.
bool TreeBuilder::finish(const Record& record, FdRef dir, const Node* below, Path& path) {
    bool has_implied = false;
    for (const auto& [name, child] : record.children) {
        const auto lower = below != nullptr ? below->child(name) : std::nullopt;
        path.push_back(name);
        has_implied |= finish(*child, sys::open_at(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW),
                              lower && lower->is_directory() ? &*lower : nullptr, path);
        path.pop_back();
    }
    const bool is_implied = !record.attributes && (below == nullptr || below->is_implied());
    try {
        if (is_implied) {
            constexpr timespec now{0, UTIME_NOW};
            mark_implied(dir);
            write_attributes({S_IFDIR | 0755, ids_.to_file(IdKind::user, 0),
                              ids_.to_file(IdKind::group, 0), now, now},
                             dir);
        } else {
            write_attributes(record.attributes ? *record.attributes : below->attributes(), dir);
        }
    } catch (const Error& error) {
        throw Error("'{:.200}': {}", text::join(path, "/"), error.what());
    }
    return has_implied || (is_implied && !path.empty());
}

}  // namespace stockade::snapshot
