#include "oci/jail/private_files.hpp"

#include <dirent.h>
#include <sys/mount.h>

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci {
namespace {

// Unlike sys::list_directory this leaves out the links, which most of /etc consists of.
std::vector<std::string> list_without_links(FdRef dir, const std::string& folder) {
    std::vector<std::string> names;
    alignas(dirent64) char buffer[32768];
    while (const ssize_t size =
               sys::check(::getdents64(dir.get(), buffer, sizeof buffer), "list '{}'", folder)) {
        for (ssize_t offset = 0; offset < size;) {
            const auto* entry = reinterpret_cast<const dirent64*>(buffer + offset);
            offset += entry->d_reclen;
            const std::string_view name = entry->d_name;
            if (entry->d_type != DT_LNK && name != "." && name != "..") names.emplace_back(name);
        }
    }
    return names;
}

struct Search {
    void visit_folder(FdRef dir, const std::string& folder, bool in_private) {
        for (const std::string& name : list_without_links(dir, folder)) {
            const auto status = sys::status_at(dir, name);
            if (!status) continue;
            const bool is_private = in_private || !is_public(*status);
            const bool is_directory = S_ISDIR(status->st_mode);
            if (is_private || is_directory) {
                visit(dir, name, sys::join_path(folder, name), is_private, is_directory);
            }
        }
    }

    void visit(FdRef dir, const std::string& name, const std::string& path, bool is_private,
               bool is_directory) {
        if (std::ranges::count(wanted, path) != 0) return;
        const auto is_below = [&](const std::string& each) { return sys::is_within(each, path); };
        if (is_directory && (!is_private || std::ranges::any_of(wanted, is_below))) {
            const Fd inner(::openat(dir.get(), name.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
            if (inner) return visit_folder(inner, path, is_private);
        }
        // What we cannot read needs no mask, and each mask costs time.
        const auto may = [&](int how) { return ::faccessat(dir.get(), name.c_str(), how, 0) == 0; };
        if (may(R_OK) || (is_directory && may(X_OK))) found.push_back(path);
    }

    const std::vector<std::string>& wanted;
    std::vector<std::string> found;
};

}  // namespace

bool is_public(const struct stat& status) {
    const mode_t needed = S_ISDIR(status.st_mode) ? S_IROTH | S_IXOTH : S_IROTH;
    return (status.st_mode & needed) == needed;
}

std::vector<std::string> find_private_files(const std::string& folder,
                                            const std::vector<std::string>& wanted) {
    Search search{wanted};
    search.visit_folder(sys::open_directory(FdRef::cwd(), folder), folder, false);
    return std::move(search.found);
}

void mask_secret_file(jail::Root& root, const std::string& file) {
    if (::access(file.c_str(), F_OK) < 0) return;
    const std::string path = sys::real_path(file);
    for (const jail::Mount& mount : root.mounts) {
        if (mount.kind != jail::Mount::Kind::bind || mount.source == path ||
            !sys::is_within(path, mount.source)) {
            continue;
        }
        root.masked_paths.push_back(
            sys::clean_path(mount.destination + '/' + path.substr(mount.source.size())));
        if ((mount.recursive_attributes.set & MOUNT_ATTR_RDONLY) != 0) continue;
        log::warn("the secret in '{}' is hidden, but the jail can write to '{}'; move it elsewhere",
                  file, mount.source);
    }
}

}  // namespace stockade::oci
