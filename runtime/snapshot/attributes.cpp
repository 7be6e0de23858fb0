#include "runtime/snapshot/attributes.hpp"

#include <sys/xattr.h>

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

// Under this prefix, overlayfs neither shows it to the container nor copies it up.
constexpr const char* implied_mark = "user.overlay.stockade.implied";

// Calls getxattr or listxattr for the size and then for the bytes. Empty if there is no attribute.
template <class Call>
std::string fetch(const Call& call) {
    std::string bytes;
    ssize_t size = call(nullptr, 0);
    if (size > 0) {
        bytes.resize(size);
        size = call(bytes.data(), bytes.size());
    }
    if (size < 0 && (errno == ENODATA || errno == ENOTSUP)) return {};
    bytes.resize(sys::check(size, "read extended attributes"));
    return bytes;
}

void set_xattr(FdRef file, const std::string& name, std::string_view value) {
    sys::check(
        ::setxattr(sys::descriptor_path(file).c_str(), name.c_str(), value.data(), value.size(), 0),
        "set the attribute '{}'", name);
}

}  // namespace

std::string read_xattr(FdRef file, const std::string& name) {
    const std::string path = sys::descriptor_path(file);
    return fetch(
        [&](char* out, size_t size) { return ::getxattr(path.c_str(), name.c_str(), out, size); });
}

std::vector<Xattr> read_xattrs(FdRef file) {
    const std::string path = sys::descriptor_path(file);
    const std::string names =
        fetch([&](char* out, size_t size) { return ::listxattr(path.c_str(), out, size); });
    std::vector<Xattr> xattrs;
    for (const std::string_view name : text::split(names, '\0')) {
        if (name.empty() || name == "security.selinux") continue;
        xattrs.push_back({std::string(name), read_xattr(file, std::string(name))});
    }
    std::ranges::sort(xattrs, {}, &Xattr::name);
    return xattrs;
}

// A change of owner clears the set-id bits and file capabilities, so it comes first.
void write_attributes(const Attributes& attributes, FdRef file) {
    const std::string path = sys::descriptor_path(file);
    sys::check(::fchownat(file.get(), "", attributes.uid, attributes.gid, AT_EMPTY_PATH),
               "set the owner {}:{}", attributes.uid, attributes.gid);
    for (const Xattr& xattr : attributes.xattrs) set_xattr(file, xattr.name, xattr.value);
    if (!S_ISLNK(attributes.mode)) {
        sys::check(::chmod(path.c_str(), attributes.mode & ALLPERMS), "set the mode");
    }
    const timespec times[] = {attributes.accessed, attributes.modified};
    sys::check(::utimensat(AT_FDCWD, path.c_str(), times, 0), "set the times");
}

void make_whiteout(FdRef dir, const std::string& name) {
    sys::check(::mknodat(dir.get(), name.c_str(), S_IFCHR, 0), "record a deletion");
    // overlayfs hides whiteouts from readdir only in a directory that is merged or has an origin.
    set_xattr(dir, "user.overlay.origin", "");
}

void make_opaque(FdRef dir) {
    set_xattr(dir, "user.overlay.opaque", "y");
}

void mark_implied(FdRef dir) {
    set_xattr(dir, implied_mark, "y");
}

bool is_marked_implied(FdRef dir) {
    // An implied directory is readable by all, so one that we may not read is not implied.
    return ::getxattr(sys::descriptor_path(dir).c_str(), implied_mark, nullptr, 0) > 0;
}

Extent next_extent(FdRef file, off_t from, off_t file_size) {
    if (from >= file_size) return {};
    const off_t start = ::lseek(file.get(), from, SEEK_DATA);
    if (start < 0 && errno == ENXIO) return {};
    if (sys::check(start, "look for data") >= file_size) return {};
    const off_t end = sys::check(::lseek(file.get(), start, SEEK_HOLE), "look for a hole");
    return {start, std::min(end, file_size) - start};
}

}  // namespace stockade::snapshot
